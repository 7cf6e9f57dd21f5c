// Makes the users of a dequantised matrix read its packed words, so that it is never stored as floats.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// A product becomes a quantized_matmul, and a gather decodes only its rows. A branch or a loop is given the
/// packed words, so that the same happens in its bodies. Any other user decodes the matrix as it runs.
GraphFunction use_packed_matrices(const GraphFunction& function);

}  // namespace tape::compiler
