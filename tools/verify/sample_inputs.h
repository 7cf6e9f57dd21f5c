// Seeded, valid inputs for a function that was given none.
#pragma once

#include "vm/engine.h"

namespace tape {

using Dimensions = std::map<std::string, std::int64_t>;

/// The values in `chosen`, and for each other symbol the nearest to `usual` that its bounds allow.
SymbolValues choose_symbols(const Tape& tape, const Dimensions& chosen, std::int64_t usual = 64);

/// Floats are standard normal. Integers are uniform below their index limit, or else below 256 for u8
/// and 100 for other types.
void write_sample_inputs(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols);

}  // namespace tape
