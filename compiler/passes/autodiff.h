// Reverse-mode differentiation. Gradients are ordinary nodes, so they can be differentiated again.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The gradient of the float scalar `output` with respect to each of `inputs`, which are floats too.
/// It is zero for an input that `output` does not depend on.
Values gradients(Value output, const Values& inputs);

}  // namespace tape::compiler
