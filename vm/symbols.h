// Finds the values of a function's symbols from the shapes of its inputs.
#pragma once

#include "schema/tape.h"

namespace tape {

/// `shapes` has one for each input. Throws ErrorCode::BadInput, naming the input, if they do not fit the
/// signature, the symbols' bounds or the function's requirements.
SymbolValues bind_symbols(const Tape& tape, const Function& function, const std::vector<Shape>& shapes);

void check_requirements(const Tape& tape, const Function& function, const SymbolValues& symbols);

/// "name(x: f32[n, 8]) -> (y: f32[n])".
std::string signature_of(const Tape& tape, const Function& function);

}  // namespace tape
