// The weights of MatMulNBits as Tape's packed matrices, which products read without unpacking them.
#pragma once

#include "compiler/frontends/onnx/file/model.h"

namespace tape::compiler {

/// Where a node's codes, scales and integer zero points are initializers, one packed matrix, CODES.packed,
/// takes their place, and the node gets the attribute `encoding`. Other nodes are left to their rule.
onnx::Model with_packed_weights(onnx::Model model);

}  // namespace tape::compiler
