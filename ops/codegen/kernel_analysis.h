// The order in which a kernel's instructions can run, for any back end. A row is visited in passes:
// pass p may use the reductions of earlier passes, and feeds those of its own.
#pragma once

#include <algorithm>

#include "schema/tape.h"

namespace tape {

struct KernelAnalysis {
  struct Pass {
    /// Values that are the same throughout a row and can be computed just before this pass.
    std::vector<ValueId> row_values;
    /// Values and stores that differ along the row, including those that an earlier pass computed too.
    std::vector<ValueId> element_values;
    std::vector<ValueId> reductions;
    /// An I64 row value. Elements from that position on are masked out of every reduction, and have no
    /// other effect, so they need not be visited.
    std::optional<ValueId> limit;

    bool visits_elements() const { return !element_values.empty() || !reductions.empty(); }
  };

  /// The kernel's arguments must be earlier values, and its immediates in range.
  explicit KernelAnalysis(const Kernel& kernel);

  bool varies_along(ValueId value, std::size_t axis) const { return (axes[value] >> axis) % 2 == 1; }
  bool is_element(ValueId value) const { return (axes[value] >> outer_rank) != 0; }

  bool has_limit() const {
    return std::ranges::any_of(passes, [](const Pass& pass) { return pass.limit.has_value(); });
  }

  std::size_t outer_rank;
  /// For each value, a bit for each axis along which it may differ.
  std::vector<std::uint32_t> axes;
  /// Never empty. The last one has no reductions.
  std::vector<Pass> passes;
  /// These run after the last pass.
  std::vector<ValueId> row_stores;
};

/// Whether the kernel has an instruction with this opcode on `buffer`.
bool accesses(const Kernel& kernel, Opcode load_or_store, BufferId buffer);

bool can_fault(const Operation& operation);

}  // namespace tape
