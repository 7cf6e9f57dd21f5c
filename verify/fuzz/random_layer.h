// Seeded programs of one layer, at sizes on both sides of the kernels' limits.
#pragma once

#include "verify/fuzz/random_program.h"

namespace tape::fuzz {

/// Consecutive seeds take the lines of layers.txt in turn.
RandomProgram random_layer(std::uint64_t seed);

}  // namespace tape::fuzz
