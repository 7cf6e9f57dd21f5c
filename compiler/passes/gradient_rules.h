// How a gradient passes through one node.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The gradient for input `which` of `y`, given `g` for its value. It may still need broadcasting.
Value input_gradient(Value y, Value g, std::size_t which);

/// For a Custom or a node that has results: one for each input, given one for each result. `wanted` says
/// which are needed.
Gradients input_gradients(Value whole, const Gradients& incoming, const std::vector<bool>& wanted);

}  // namespace tape::compiler
