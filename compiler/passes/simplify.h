// Folds constants, applies identities that keep every result, and removes common and dead code.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// Tensors of up to this many elements are folded. Larger ones cost less to compute than to load.
inline constexpr std::int64_t kFoldLimit = 4096;

/// With `fold_all`, everything that can be computed now is, whatever its size.
GraphFunction simplify(const GraphFunction& function, bool fold_all = false);

}  // namespace tape::compiler
