// Evaluates a front end's graph as it stands, by textbook formulas: floats in f64, integers exactly.
// It shares no folding, decomposition, stride, fusion or planning code with the compiler.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// `tensors` holds the function's inputs and the model's variables by name, in their own types or f64.
/// Gives the outputs and the variables that change, with every float as f64.
NamedTensors evaluate_reference(const Model& model, const GraphFunction& function,
                                const SymbolValues& symbols, const NamedTensors& tensors);

}  // namespace tape::compiler
