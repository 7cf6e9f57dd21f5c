// The reference's indexing ops, as the loops that define them.
#pragma once

#include "compiler/graph/graph.h"
#include "verify/reference/reference_scalars.h"

namespace tape::compiler {

/// A dense, row-major tensor that is held elsewhere.
template <typename Item>
struct Dense {
  Shape shape;
  Item* cells;

  /// An axis of size 1 broadcasts.
  Item& at(std::span<const std::int64_t> position) const {
    std::int64_t index = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      index = index * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
    }
    return cells[index];
  }
};

using CellInputs = std::vector<Dense<const Cell>>;

/// The order of a sort, in which NaN is the largest.
bool is_ordered(DType type, Cell first, Cell second);

/// For an op that indexes or searches, whose last input has `type`. `sizes` are the node's.
/// `result` starts as zeros.
void reference_indexing(const Node& node, const Shape& sizes, DType type, const CellInputs& inputs,
                        const Dense<Cell>& result);

}  // namespace tape::compiler
