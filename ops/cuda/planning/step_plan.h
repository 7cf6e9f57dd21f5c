// Decides what runs each command of a block, and which of them share a launch. It needs no GPU.
#pragma once

#include "ops/cuda/libraries/library_epilogue.h"
#include "ops/cuda/planning/step_list.h"

namespace tape::cuda {

/// What is not generated. The first gives nothing for a product that the library refuses.
struct Libraries {
  std::function<std::unique_ptr<Launcher>(const Matmul&, const LibraryEpilogue&)> product;
  std::function<std::unique_ptr<Launcher>(const Composite&)> composite;
  std::function<std::unique_ptr<Launcher>(const Call&)> call;
};

/// Whether the composite runs without a library.
bool is_generated(const Composite& composite, const Block& block, const Target& target);

/// Steps share launches and overlap only `in_graph`.
PlannedSteps plan_steps(const Block& block, const Target& target, const Libraries& libraries, bool in_graph);

}  // namespace tape::cuda
