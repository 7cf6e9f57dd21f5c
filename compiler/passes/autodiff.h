// Reverse-mode differentiation. Gradients are ordinary nodes, so they can be differentiated again.
#pragma once

#include "compiler/passes/gradient_rules.h"

namespace tape::compiler {

/// The gradient of the float scalar `output` with respect to each of `inputs`, which are floats too.
/// It is zero for an input that `output` does not depend on.
Values gradients(Value output, const Values& inputs);

/// The same for the sum of each output times its `incoming` gradient.
Values backpropagate(const Values& outputs, const Gradients& incoming, const Values& inputs);

}  // namespace tape::compiler
