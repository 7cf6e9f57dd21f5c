// Gathers roots into kernels: element-wise work, the reductions that it feeds, and what follows them.
#pragma once

#include "compiler/lowering/roots.h"

namespace tape::compiler {

/// Commands in an order in which they can run. Their buffers are node ids; each is written once.
Commands fuse_roots(const GraphFunction& function, const Roots& roots, bool fuse);

}  // namespace tape::compiler
