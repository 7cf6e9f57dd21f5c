// Selection by weight, which is what top-k and top-p sampling need of a sort. The weights are integers, so
// every back end finds the same element.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (x [rows, length], I64 amounts [rows], [I32 weights [rows, length]]) -> (thresholds [rows]), all dense.
///
/// With a row of floats in descending order, as `sort` gives it, the threshold is the first element at which
/// the running weight reaches the amount. The amount is first clamped between 1 and the row's total weight.
/// Weights default to 1, which gives the k-th largest, and negative ones count as 0. A row with no weight
/// gives 0. The sign of a zero and the payload of a NaN may be lost.
inline constexpr std::string_view kThreshold = "threshold";

}  // namespace tape
