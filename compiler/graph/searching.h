// What the decompositions of sorting and searching share.
#pragma once

#include "compiler/graph/builder.h"

namespace tape::compiler {

/// The order of a sort, in which NaN is the largest.
Value sorts_before(Value left, Value right, bool descending = false);

/// By bisection along the last axis, how many of the `count` keys from `start` pass `test`, given that those
/// come first. `most` bounds the count.
Value leading_count(Value keys, Value start, Value count, std::int64_t most,
                    const std::function<Value(Value)>& test);

inline Value both(Value left, Value right) { return map(Opcode::And, {left, right}); }
inline Value negated(Value truth) { return map(Opcode::Not, {truth}); }
inline Value last_iota(Value like, const Size& count) {
  return iota_along(like.graph(), count, -1, like.rank());
}
inline Value without_last(Value value) {
  return reshape(value, {value.shape().begin(), value.shape().end() - 1});
}

}  // namespace tape::compiler
