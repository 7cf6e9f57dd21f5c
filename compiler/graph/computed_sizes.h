// Sizes that a run computes. Each is a symbol that a Bind node sets, and is named "?1", "?2" and so on.
#pragma once

#include "compiler/graph/builder.h"

namespace tape::compiler {

/// No computed size is larger. Positions along such an axis still fit an I32.
inline constexpr std::int64_t kMaxComputedSize = std::int64_t{1} << 30;

/// A symbol from 0 to `bound`, which nothing binds yet.
Size new_size(std::vector<Symbol>& symbols, std::int64_t bound = kMaxComputedSize);

bool is_computed(const Symbol& symbol);

/// The node that sets `symbol` to `count`, an integer tensor of one element.
Value bind(const Size& symbol, Value count);

/// `count` as a size. A run fails if it is negative or above `bound`. Counts that are computed in the same
/// way give the same size.
Size computed_size(Value count, std::vector<Symbol>& symbols, std::int64_t bound = kMaxComputedSize);

/// The row-major positions of a bool tensor's true elements, in rising order, as an I64 vector.
Value true_positions(Value mask, std::vector<Symbol>& symbols);

}  // namespace tape::compiler
