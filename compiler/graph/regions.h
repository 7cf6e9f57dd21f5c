// Nodes that have bodies. A body is traced in the enclosing graph, and is then cut out of it: the older
// values that it uses become further inputs of the node.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

using Body = std::function<Values(const Values& parameters)>;

/// `trace` gives the values if the condition holds, and then values of the same types if it does not.
Values branch(Value condition, const std::function<std::pair<Values, Values>()>& trace);

/// The first carried value is the condition, a scalar bool. The body gives values of the types that it takes.
Values while_loop(const Values& carried, const Body& body);

/// As branch(), but the shapes may differ, and a size in which they do becomes a new symbol. Each branch
/// gives a scalar bool before its values. It has no result, and is computed whenever that branch is taken.
Values resizing_branch(Value condition, std::vector<Symbol>& symbols,
                       const std::function<std::pair<Values, Values>()>& trace);

/// As while_loop(), but the carried values have these `types`, in which each of `symbols` follows the size
/// that it stands for from turn to turn. None of them may be in a shape that the body gives.
Values resizing_loop(const Values& carried, const std::vector<TensorType>& types, Sizes symbols,
                     const Body& body);

/// The body takes the carried values and one item of each sequence. It gives the new carried values, and then
/// any items to stack. The result is the last carried values, and then the stacks.
Values scan(const Values& carried, const Values& sequences, bool backwards, const Body& body);

/// `value`, but with `gradients` to turn its gradient into one for each of `arguments`.
Value with_gradient(Value value, const Values& arguments, const Body& gradients);

/// `value`, whose gradient computes the nodes from `first` on again, so that their values need not be kept.
Value recomputed_for_gradient(Value value, NodeId first);

/// Adds a copy of the body's nodes, and gives its outputs.
Values inlined(Graph& graph, const GraphFunction& body, const Values& arguments);

}  // namespace tape::compiler
