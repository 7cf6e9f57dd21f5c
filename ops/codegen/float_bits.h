// No back end knows the fp8 types, or the bits of a narrow float. Before a device sees a kernel, both become
// arithmetic on 32-bit words, and a buffer of fp8 becomes one of bytes.
#pragma once

#include "schema/tape.h"

namespace tape {

/// The type that a device is told a buffer has.
constexpr DType device_type(DType type) { return is_float8(type) ? DType::U8 : type; }

/// Afterwards no value is an fp8, and each Bitcast is of 32 or 64 bits.
void lower_float_bits(Kernel& kernel);

}  // namespace tape
