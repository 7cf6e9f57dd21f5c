#include "base/non_finite.h"

#include <cmath>
#include <cstring>

namespace tape {

std::vector<bool> rows_with_nan(const HostTensor& tensor, bool or_infinity) {
  const std::int64_t count = is_float(tensor.type()) ? tensor.count() : 0;
  std::vector<bool> rows(tensor.shape().empty() || count == 0 ? 1 : tensor.shape()[0]);
  visit_dtype(tensor.type(), [&](auto stored) {
    for (std::int64_t index = 0; index < count; ++index) {
      std::memcpy(static_cast<void*>(&stored), tensor.bytes().data() + index * sizeof stored, sizeof stored);
      if (const auto value = convert<double>(stored);
          std::isnan(value) || (or_infinity && std::isinf(value))) {
        rows[index / (count / std::ssize(rows))] = true;
      }
    }
  });
  return rows;
}

}  // namespace tape
