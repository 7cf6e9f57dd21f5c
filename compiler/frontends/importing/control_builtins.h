// Branches and loops as imported models have them: they may change shapes, and what a body assumes about
// sizes is required only if it runs.
#pragma once

#include "compiler/frontends/importing/assumptions.h"
#include "compiler/frontends/tl/builtins.h"

namespace tape::compiler {

/// `_rehearsed`, `_branch` and `_loop`. `equations` must outlive them.
std::vector<Builtin> control_builtins(Equations& equations);

}  // namespace tape::compiler
