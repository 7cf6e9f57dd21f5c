// Computes a primitive whose inputs are all known when compiling.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// Whether `node` is a Literal, Data or an Iota, with a static shape.
bool is_known(const Node& node);

/// The elements of a node for which is_known() holds.
HostTensor known_elements(const Graph& graph, const Node& node);

/// One element of a Map, Cast or Reshape whose inputs are Literals, Data or Iotas.
Scalar element_result(const Graph& graph, const Node& node, std::int64_t index);

/// The elements of `node`, or nothing if it cannot be folded. Its inputs must be known.
std::optional<HostTensor> folded(const Graph& graph, const Node& node);

}  // namespace tape::compiler
