// Runs an element-wise kernel on a product's or a convolution's result while that is still in registers.
#pragma once

#include "ops/cuda/kernels/candidate.h"

namespace tape::cuda {

class FusedEpilogue {
 public:
  /// `result` is dense, with rows of `columns`, and is computed from `inputs`. `offered` may be null, and is
  /// left out if it cannot be fused. If it is fused, the result is stored only if it `is_read_later`.
  FusedEpilogue(const Request& request, View result, std::int64_t columns, std::vector<BufferId> inputs,
                const Kernel* offered, bool is_read_later);

  bool fuses() const { return kernel_ != nullptr; }
  /// The most neighbours in a row that a thread may finish at a time. Any smaller power of two will do.
  int most_lanes() const { return schedule_.vector; }

  /// Defines, for a thread that finishes `visits` vectors of `lanes`:
  ///   kLanes, kVisits
  ///   Fetched, fetch(args, fetched, visit, flat, column)   loads up to `room` bytes of operands early
  ///   finish(args, fetched, visit, flat, result)           runs the epilogue, and stores
  void write(SubkernelWriter& writer, int lanes, std::int64_t visits, Bytes room) const;

  Plan plan(Subkernel subkernel) const;

 private:
  bool can_fuse(const Kernel& kernel) const;

  const Request& request_;
  View result_;
  std::int64_t columns_;
  std::vector<BufferId> inputs_;
  const Kernel* kernel_;
  bool stores_result_;
  KernelSchedule schedule_;
};

}  // namespace tape::cuda
