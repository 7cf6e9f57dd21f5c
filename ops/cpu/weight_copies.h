// A convolution's constant weights are often stored as PyTorch stores them, and a kernel then transposes them
// in every run. The routine packs its weights anyway, so it can read the constant itself.
#pragma once

#include <map>

#include "ops/device.h"

namespace tape::cpu {

struct WeightCopy {
  /// The command that need not run.
  std::uint32_t copy;
  /// The convolution, with a strided view of the constant for its weights.
  Command reader;
};

/// By the number of the convolution.
std::map<std::uint32_t, WeightCopy> find_weight_copies(const Block& block);

}  // namespace tape::cpu
