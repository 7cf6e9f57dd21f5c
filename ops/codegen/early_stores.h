// A kernel that makes several passes over a row recomputes what it needs in each. But a value that the first
// pass stores, and that comes from several tensors, takes less reading if it is loaded back.
#pragma once

#include <map>

#include "ops/codegen/kernel_analysis.h"

namespace tape {

struct EarlyStores {
  EarlyStores() = default;
  /// Drops from `analysis` what later passes then do not need.
  EarlyStores(const Kernel& kernel, std::span<const Buffer> buffers, KernelAnalysis& analysis);

  /// For each value that later passes load, its store.
  std::map<ValueId, ValueId> stores;
};

}  // namespace tape
