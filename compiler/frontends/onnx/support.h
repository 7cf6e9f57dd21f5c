// Says at once everything in a model that Tape cannot import.
#pragma once

#include "compiler/frontends/onnx/file/model.h"
#include "compiler/frontends/onnx/rules.h"

namespace tape::compiler {

/// Throws a list of the ops, attributes and types that are not supported, with the nodes that use them.
void check_supported(const onnx::Model& model, const Rules& rules);

}  // namespace tape::compiler
