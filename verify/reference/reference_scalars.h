// The reference's own definitions of the scalar functions.
#pragma once

#include <span>

#include "base/dtype.h"
#include "schema/opcode.h"

namespace tape::compiler {

/// A Scalar's bits: an f64 for any float type, and otherwise a 64-bit integer.
using Cell = std::uint64_t;

/// `type` is that of the last argument.
Cell reference_function(Opcode function, DType type, std::span<const Cell> arguments);
Cell reference_cast(DType to, DType from, Cell value);

}  // namespace tape::compiler
