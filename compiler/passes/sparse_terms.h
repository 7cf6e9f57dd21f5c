// The gradient of a table that a loop looks things up in. Adding a whole table at each turn would cost turns
// times rows, so the turns only stack their indices and values, and one scatter_add follows the loop.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// A term of a sum: a scatter_add, under nodes that only move its elements or pad it with zeros.
struct SparseTerm {
  Value scattered;
  /// From the outermost in.
  Values movements;

  /// The sum of the term over all turns, from the stacks of the scatter_add's two inputs.
  Value summed(Value values, Value indices) const;
};

struct Terms {
  std::vector<SparseTerm> sparse;
  /// The sum of all the others.
  std::optional<Value> dense;
};

Terms terms_of(Value sum);

}  // namespace tape::compiler
