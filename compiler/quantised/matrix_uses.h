// What both the choice of weights to quantise and the rewriting of their users must recognise.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// A float matrix, under the casts and transposes through which a node sees it.
struct MatrixSource {
  Value matrix;
  bool flipped = false;
};

inline MatrixSource source_of_matrix(Value value) {
  MatrixSource source{value};
  while (source.matrix.rank() == 2) {
    const Node& node = source.matrix.node();
    const bool keeps_values = node.op == Op::Detach || node.op == Op::Permute ||
                              (node.op == Op::Cast && is_float(source.matrix.input().type()));
    if (!keeps_values || !is_float(node.type) || is_float8(node.type)) {
      break;
    }
    source = {source.matrix.input(), source.flipped != (node.op == Op::Permute && node.numbers[0] == 1)};
  }
  return source;
}

/// The first input that the node's bodies take as it is, on every turn. Other nodes have none.
inline std::size_t first_captured_input(const Node& node) {
  if (node.op == Op::If || node.op == Op::While) {
    return node.results.size();
  }
  return node.op == Op::Scan ? node.numbers[0] + node.numbers[1] : node.inputs.size();
}

}  // namespace tape::compiler
