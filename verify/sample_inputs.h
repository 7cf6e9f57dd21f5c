// Seeded, valid inputs for a function that was given none.
#pragma once

#include "vm/planning/symbols.h"
#include "vm/running/engine.h"

namespace tape {

/// Floats are standard normal. Integers are uniform below their index limit, or else below 256 for u8
/// and 100 for other types.
void write_sample_inputs(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols,
                         int round = 0);

}  // namespace tape
