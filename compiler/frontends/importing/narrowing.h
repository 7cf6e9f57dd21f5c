// Runs an f32 model in f16 or bf16.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// Gives `type` to products, convolutions and attention, to the biases, residual sums and ReLUs that follow
/// them, and to the weights that only those use. Inputs, outputs, bodies and all other work stay f32. Throws
/// if such a weight does not fit the type.
void narrow_model(Model& model, DType type);

}  // namespace tape::compiler
