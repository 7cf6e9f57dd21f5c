// Writes the bytecode that computes a group of roots in one kernel.
#pragma once

#include "compiler/lowering/roots.h"

namespace tape::compiler {

struct SpaceAxis {
  Size extent;
  bool reduced = false;

  bool operator==(const SpaceAxis&) const = default;
};

/// The axes that a kernel runs over, in the order of the tensors' own. None has the constant size 1.
using Space = std::vector<SpaceAxis>;

/// The space of a root's elements, or of a reduction's input, with like neighbours joined.
Space space_of(const Graph& graph, NodeId root);

/// The number of points, or with `rows_only` of rows.
Size points_in(const Space& space, bool rows_only = false);

/// Each of `members` (in rising order) has an element for each point of `space`, or for each row. Those
/// in `stored` are written to memory. Gives nothing if one member needs another at a different point.
std::optional<Kernel> emit_kernel(const Graph& graph, const Roots& roots, Space space,
                                  const std::vector<NodeId>& members, const std::vector<NodeId>& stored);

}  // namespace tape::compiler
