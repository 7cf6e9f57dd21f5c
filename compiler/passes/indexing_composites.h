// Windows and searching, in terms of plainer ops.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// `y` is a Window, Fold or Search.
Value decomposed_indexing(Value y);

}  // namespace tape::compiler
