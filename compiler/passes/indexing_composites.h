// Windows, sums at indices, prefix sums, sorting and searching, in terms of plainer ops. None uses an atomic,
// so each gives the same bits on every run.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// `y` is a Window, Fold, ScatterAdd, Cumsum, Argsort or Search. The result may hold other composites.
Value decomposed_indexing(Value y);

}  // namespace tape::compiler
