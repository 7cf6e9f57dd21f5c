// Finds the NaNs and infinities in a tensor.
#pragma once

#include "base/host_tensor.h"

namespace tape {

/// For each index of the first axis, whether it has a NaN, or with `or_infinity` anything that is not finite.
/// A scalar is one row.
std::vector<bool> rows_with_nan(const HostTensor& tensor, bool or_infinity = false);

}  // namespace tape
