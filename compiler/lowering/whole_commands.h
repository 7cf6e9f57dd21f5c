// The nodes that become a command of their own: products, calls, library ops, branches and loops.
#pragma once

#include "compiler/lowering/roots.h"

namespace tape::compiler {

NodeId under_reshapes(const Graph& graph, NodeId id);

/// Adds copies where a command needs a buffer, and puts all of a node's Results straight after it.
GraphFunction with_command_buffers(GraphFunction function);

/// Records the command or the seed of node `id`, if it has one, and makes roots of what that reads.
void add_whole_command(Graph& graph, NodeId id, Roots& roots);

}  // namespace tape::compiler
