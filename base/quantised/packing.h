// Writes and reads packed matrices on the host, a row at a time.
#pragma once

#include <functional>

#include "base/quantised/weight_encoding.h"

namespace tape {

/// One row's planes, with an element for each item, padding included. Those that the encoding lacks are
/// empty.
struct QuantizedRow {
  /// Whole, with their high bits.
  std::vector<std::uint8_t> codes;
  /// These two are rounded to the encoding's type as they are packed.
  std::vector<float> scales;
  std::vector<float> minimums;
  std::vector<std::int8_t> scale_factors;
  std::vector<std::int8_t> minimum_factors;
  std::vector<std::uint8_t> zero_points;

  explicit QuantizedRow(const WeightEncoding& encoding);
};

/// `fill` is called once for each row, from several threads if the matrix is large. It is given a row that it
/// has filled before, or one of zeros. `order` is for a reordered encoding: the column that each stored one
/// is.
HostTensor pack_rows(const WeightEncoding& encoding,
                     const std::function<void(std::int64_t, QuantizedRow&)>& fill,
                     std::span<const std::uint32_t> order = {});

/// The f32 matrix that `packed` stands for, in the shape of the model's tensor.
HostTensor dequantize(const HostTensor& packed, const WeightEncoding& encoding);

}  // namespace tape
