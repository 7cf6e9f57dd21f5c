// Folds a batch norm that has fixed statistics into the convolution before it.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The norm's scale moves into the weights, and the rest of it becomes one bias. Both are computed from the
/// model's own tensors, which keep their names, and the VM does that once. `function` must be simplified.
GraphFunction fold_batch_norms(const GraphFunction& function);

}  // namespace tape::compiler
