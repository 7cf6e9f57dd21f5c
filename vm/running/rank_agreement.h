// Averaged gradients are right only if the ranks' shares make up the global batch, and their models are
// equal.
#pragma once

#include "vm/running/program.h"

namespace tape {

/// Whether running the function on this engine changes parameters by gradients that the ranks average.
bool trains_across_ranks(const Engine& engine, const Tape& tape, FunctionId function);

/// All ranks must call this before each such run, and all throw if they disagree. Weights are compared only
/// once.
void check_ranks_agree(Engine& engine, const LoadedTape& loaded, const SymbolValues& symbols);

}  // namespace tape
