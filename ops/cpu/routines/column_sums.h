// Running sums of a few neighbouring columns, for routines that walk down the rows of a dense tensor.
#pragma once

#include <algorithm>
#include <array>

#include "base/dtype.h"

namespace tape::cpu {

inline constexpr std::int64_t kSummedColumns = 256;

/// Floats are summed in f64, so that the error of a long sum does not grow with its length. Integers wrap.
template <typename Element>
class ColumnSums {
 public:
  using Sum = std::conditional_t<std::is_integral_v<Element>, std::uint64_t, double>;

  explicit ColumnSums(std::int64_t columns) : columns_(std::min(columns, kSummedColumns)) {
    std::fill_n(sums_.begin(), columns_, 0);
  }

  void add(const Element* row) {
    for (std::int64_t column = 0; column < columns_; ++column) {
      sums_[column] += convert<Sum>(row[column]);
    }
  }

  void store(Element* row) const {
    for (std::int64_t column = 0; column < columns_; ++column) {
      row[column] = convert<Element>(sums_[column]);
    }
  }

 private:
  std::int64_t columns_;
  std::array<Sum, kSummedColumns> sums_;
};

/// As visit_dtype, but integers of one size share a type, since their sums have the same bits.
template <typename Visitor>
auto visit_summed(DType type, const Visitor& visitor) {
  return visit_dtype(type, [&]<typename Element>(Element element) {
    if constexpr (std::is_integral_v<Element>) {
      return visitor(std::make_unsigned_t<std::conditional_t<sizeof element == 1, char, Element>>());
    } else {
      return visitor(element);
    }
  });
}

}  // namespace tape::cpu
