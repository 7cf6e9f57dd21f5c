// From a function's graph to its commands: fuse and assign buffers, in its bodies too.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The buffers that stand for a function's inputs, variables and outputs, by number.
struct FunctionBuffers {
  std::vector<BufferId> inputs;
  std::vector<BufferId> variables;
  std::vector<BufferId> outputs;
};

/// `function` must have been through the passes. Temporaries and constants are added to `buffers`.
Commands lower(GraphFunction function, const FunctionBuffers& frame, std::vector<Buffer>& buffers, bool fuse);

}  // namespace tape::compiler
