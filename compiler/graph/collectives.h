// Ops among the ranks. Each is a Library node, whose value on one rank is its input.
#pragma once

#include "compiler/graph/builder.h"

namespace tape::compiler {

Value all_reduce(Value value);
Value broadcast_from(Value value, std::int64_t root);
/// `ranks` is the symbol that counts them, and becomes the first axis.
Value all_gather(Value value, const Size& ranks);

/// Each gradient's mean over the global batch, in buckets. One that is already the same on every rank is left
/// as it is. Until passes/ranks weighs them, these nodes are sums whose `numbers` are {1}.
Values averaged(Values gradients);

/// One collective of these tensors, which have one type.
Values collective(CompositeKind kind, const Values& values, Axes numbers = {}, const Size& ranks = 1);

}  // namespace tape::compiler
