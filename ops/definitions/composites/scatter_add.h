// Sums at indices. The order of each sum is fixed, so it has the same bits on every run.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (values [batch, count, columns], I64 indices [batch or 1, count], [base]) -> (sums), all dense. The base
/// and the sums are [batch, places, columns], of the values' type, and `places` is an attribute.
///
/// sums[b, p] is base[b, p] plus each values[b, i] for which indices[b, i] = p. The compiler checks the
/// indices first. On a tape that does not, the values of those out of range are left out.
inline constexpr std::string_view kScatterAdd = "scatter_add";

}  // namespace tape
