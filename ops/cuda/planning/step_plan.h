// Decides what runs each command of a block, and which of them share a launch. It needs no GPU.
#pragma once

#include "ops/cuda/planning/step_list.h"

namespace tape::cuda {

/// Whether any candidate takes the composite.
bool has_kernel_for(const Composite& composite, const Block& block, const Target& target,
                    Libraries& libraries);

/// Steps share launches and overlap only `in_graph`. A composite that no candidate takes gets a choice with
/// no kernel, and no step.
PlannedSteps plan_steps(const Block& block, const Target& target, Libraries& libraries, bool in_graph);

}  // namespace tape::cuda
