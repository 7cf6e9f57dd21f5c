// Derived ops in terms of primitives, and their gradients. Narrow floats are widened throughout.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The same function with no derived ops, scans or concatenations too wide for one kernel. Bodies are
/// left as they are.
GraphFunction decompose(const GraphFunction& function);

/// The same with no composites either, but for collectives, so that constants can be folded.
GraphFunction decompose_fully(const GraphFunction& function);

/// The gradient for the first input of the derived op `y`, given `g` for its result.
Value composite_gradient(Value y, Value g);

}  // namespace tape::compiler
