// Ops among the ranks. Each is a Composite node, whose value on one rank is its input.
#pragma once

#include "compiler/graph/builder.h"

namespace tape::compiler {

Value all_reduce(Value value);
Value broadcast_from(Value value, std::int64_t root);
/// `ranks` is the symbol that counts them, and becomes the first axis.
Value all_gather(Value value, const Size& ranks);

/// Each gradient's mean over the global batch, in buckets. One that is already the same on every rank is left
/// as it is.
Values averaged(Values gradients);

/// One bucket of those. Until passes/ranks weighs it, it is a marked all_reduce, whose types may differ.
Values average(const Values& values);

/// What to divide a sum of this rank's `count` terms by, so that the mean of the quotients over the global
/// batch is the mean of all the ranks' terms. It is a marked all_reduce too, and on one rank it is `count`.
Value shared_count(Value count);

bool is_collective(const Node& node);
bool is_shared_count(const Node& node);
bool is_average(const Node& node);

}  // namespace tape::compiler
