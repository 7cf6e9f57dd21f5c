// Evaluates a front end's graph as it stands, by textbook formulas: floats in f64, integers exactly.
// It shares no folding, decomposition, stride, fusion or planning code with the compiler.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// `tensors` holds the function's inputs and the model's variables by name, in their own types or f64.
/// Gives the outputs and the variables that change, with every float as f64.
///
/// A `jitter_seed` other than 0 moves each computed float at random by a little more than its own type would
/// round it. The change in the results shows how much of a difference rounding can explain.
NamedTensors evaluate_reference(const Model& model, const GraphFunction& function,
                                const SymbolValues& symbols, const NamedTensors& tensors,
                                std::uint64_t jitter_seed = 0);

}  // namespace tape::compiler
