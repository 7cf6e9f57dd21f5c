// Chooses the roots: the nodes that are computed once. All others are recomputed inside the kernels that
// use them. A root is written to memory only if something outside its kernel needs it.
//
// Until buffers are assigned, a View's `buffer` is the id of the node that it shows.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

struct Roots {
  std::vector<bool> is_root;
  /// The roots that are whole commands, and not part of a kernel. Each of a node's bodies is left as one
  /// Call, whose `function` is the node's id.
  std::map<NodeId, Operation> commands;
  /// The roots that start as a copy of another node, which their command then changes.
  std::map<NodeId, NodeId> seeds;
};

/// Points each output and update at a root of its own, adding copies where need be. Without `fuse`,
/// every computed node is a root.
Roots choose_roots(GraphFunction& function, bool fuse);

/// The roots and stored nodes that `root` reads, in rising order.
std::vector<NodeId> sources_of(const Graph& graph, const Roots& roots, NodeId root);

}  // namespace tape::compiler
