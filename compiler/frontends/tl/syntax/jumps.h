// `break` and `continue` as assignments to flags, and branches on those. A flag is a bool while the
// conditions are known, and becomes a tensor once one is not, so the same loop serves when compiling and in a
// run.
#pragma once

#include "compiler/frontends/tl/syntax/syntax.h"

namespace tape::compiler {

/// Replaces the loop's own jumps. If it has a `break`, its `name` becomes that of a flag which must be bound
/// to true before the loop, and which is false once the loop has to end. The loop tests it too.
void replace_jumps(Statement& loop);

}  // namespace tape::compiler
