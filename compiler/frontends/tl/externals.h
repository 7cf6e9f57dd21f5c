// Calls to kernels that the host supplies.
#pragma once

#include "compiler/frontends/tl/builtins.h"

namespace tape::compiler {

/// external(name, definition, *arguments): the host's kernel of that name, where it has one, and otherwise
/// `definition`. Gradients and the reference always use the definition.
Object call_external(const Arguments& in);

}  // namespace tape::compiler
