// The CPU's matrix products, compiled once for each instruction set. An element's value does not depend on
// which other rows and columns are computed with it.
#pragma once

#include "base/dtype.h"

namespace tape::cpu {

/// A block of a matrix of f32 or f64. One of the strides is 1, and neither is negative.
struct Panel {
  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The most rows, columns and depth that one call takes, unless it has a single row.
inline constexpr std::int64_t kPanelSize = 256;
inline constexpr Bytes kPanelBytes = kPanelSize * kPanelSize * 8;
/// Blocks of columns must start at multiples of this.
inline constexpr std::int64_t kColumnUnit = 32;
/// A packed matrix is a run of strips of columns. A strip has one line of this size for each step of the
/// depth.
inline constexpr Bytes kPackedLineBytes = 64;

struct PanelProduct {
  /// Row-major, and aligned to 64 bytes. Its pitch is the columns, rounded up to a multiple of kColumnUnit.
  void* sums;
  Panel left;
  Panel right;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Whether the whole product has a single row. The left's elements must then be consecutive.
  bool single_row;
  /// Room for one panel, aligned likewise.
  void* packing;
  /// If it is set, this place in a packed matrix stands for `right`. There must be several rows.
  const void* packed_right = nullptr;
  std::int64_t packed_depth = 0;
};

/// Adds left * right to the sums.
using Multiply = void (*)(const PanelProduct& product);

Multiply baseline_multiply(DType type);
Multiply avx2_multiply(DType type);
Multiply avx512_multiply(DType type);

}  // namespace tape::cpu
