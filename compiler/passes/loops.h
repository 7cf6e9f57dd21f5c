// Rewrites of the nodes that have bodies.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The results of the Scan `whole`, from a While.
Values scan_as_while(Value whole);

/// Each If and While keeps only the carried values and captures that its used results depend on.
GraphFunction trim_bodies(const GraphFunction& function);

}  // namespace tape::compiler
