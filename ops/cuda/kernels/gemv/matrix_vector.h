// Linear layers on one row. One part runs the kernel that makes the row, such as a norm, the products, and
// the element-wise kernels that use them: a bias, a gate, a rotation, a write to a cache.
#pragma once

#include "ops/cuda/kernels/part.h"

namespace tape::cuda {

struct VectorJob {
  Part part;
  Accesses accesses;
  bool faults = false;
  /// Where its first product is among the commands, and the first command that it leaves.
  std::size_t product = 0;
  std::size_t end = 0;
};

/// Parts for as many of the first `commands` as they can run, in order; none if they cannot run the first.
/// No matmul may have a prologue of its own.
std::vector<VectorJob> vector_jobs(std::span<const Command> commands, const Block& block,
                                   const Target& target);

}  // namespace tape::cuda
