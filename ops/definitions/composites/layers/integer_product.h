// Products of 8-bit integers, as quantised ONNX models have them. The sums are exact, and wrap at 32 bits.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (left [batch, rows, depth], right [batch, depth, columns], zeros [batch, rows, 1], zeros [batch, 1,
/// columns])
///   -> (I32 [batch, rows, columns])
///
/// The result is (left - its zeros) @ (right - its zeros). Each operand is I8 or U8, and so are its zeros.
inline constexpr std::string_view kIntegerProduct = "integer_product";

}  // namespace tape
