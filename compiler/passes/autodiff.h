// Reverse-mode differentiation. Gradients are ordinary nodes, so they can be differentiated again.
#pragma once

#include <set>

#include "compiler/passes/gradient_rules.h"

namespace tape::compiler {

/// The gradient of the float scalar `output` with respect to each of `inputs`, which are floats too.
/// It is zero for an input that `output` does not depend on.
Values gradients(Value output, const Values& inputs);

/// The same, but only along the paths that pass through none of `stops`. Those may be among the inputs.
Gradients partial_gradients(Value output, const Values& inputs, const std::set<NodeId>& stops);

/// The same for the sum of each output times its `incoming` gradient.
Values backpropagate(const Values& outputs, const Gradients& incoming, const Values& inputs);

/// A node of its own with the same elements. A gradient with respect to it leaves out other uses of `value`.
inline Value alias(Value value) {
  return value.graph().add({Op::Reshape, value.type(), value.shape(), {value.id()}});
}

}  // namespace tape::compiler
