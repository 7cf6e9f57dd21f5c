// Places a function's temporaries and workspaces in one arena, reusing bytes wherever the order in
// which the device really runs the steps allows it.
#pragma once

#include "ops/device.h"

namespace tape {

/// Something that needs bytes from the start of any of its steps until all of them have ended.
struct Allocation {
  Bytes size = 0;
  /// In rising order; not empty.
  std::vector<std::uint32_t> steps;
};

struct MemoryPlan {
  /// One for each allocation.
  std::vector<Bytes> offsets;
  Bytes size = 0;
};

/// Only the lanes and waits of `steps` are used.
MemoryPlan plan_memory(std::span<const Step> steps, std::span<const Allocation> allocations);

/// Throws ErrorCode::Internal unless the plan is safe. It shares no code with the planner.
void check_memory_plan(std::span<const Step> steps, std::span<const Allocation> allocations,
                       const MemoryPlan& plan);

}  // namespace tape
