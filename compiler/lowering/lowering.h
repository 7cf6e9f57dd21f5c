// From a function's graph to its commands: simplify, decompose, fuse and assign buffers, in its bodies too.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// With only primitives, and nothing that could be worked out now.
GraphFunction optimized(const GraphFunction& function);

/// The buffers that stand for a function's inputs, variables and outputs, by number.
struct FunctionBuffers {
  std::vector<BufferId> inputs;
  std::vector<BufferId> variables;
  std::vector<BufferId> outputs;
};

/// `function` must be optimized. Temporaries and constants are added to `buffers`.
Commands lower(GraphFunction function, const FunctionBuffers& frame, std::vector<Buffer>& buffers, bool fuse);

}  // namespace tape::compiler
