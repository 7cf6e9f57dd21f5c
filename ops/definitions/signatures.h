// The typing rules of instructions and the shape rules that the compiler and the validator share.
#pragma once

#include <span>

#include "schema/tape.h"

namespace tape {

bool accepts(Domain domain, DType type);

/// The type that a scalar function or a reduction gives. Throws if it does not take `arguments`.
DType result_type(Opcode opcode, std::span<const DType> arguments);

/// What a reduction gives for no elements.
Scalar identity_of(Opcode reduction, DType type);
/// The scalar function with which a reduction joins two values.
Opcode combiner_of(Opcode reduction);

/// NumPy's broadcasting. Symbolic dimensions match only themselves and 1.
std::optional<Sizes> broadcast_shapes(const Sizes& left, const Sizes& right);

}  // namespace tape
