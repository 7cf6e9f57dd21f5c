// Convolution and attention in terms of matrix products, for back ends with no library for them.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// The results of the Library node `node`, were it given `inputs`. They may hold other composites.
Values decomposed_layer(const Node& node, const Values& inputs);

}  // namespace tape::compiler
