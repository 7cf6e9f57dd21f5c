// What the vector loops need to multiply by one tile of a packed matrix (base/quantised/weight_encoding.h).
//
// A row's sum goes in steps of 16 or 32 columns, each with one scale. A step is a chain of fused
// multiply-adds of codes and inputs, which starts from -zero_point * (the inputs' sum); one more scales it
// into the total. A lane owns a row of the matrix, so the bits depend on neither the vector width nor the
// other rows of x.
#pragma once

#include "base/quantised/weight_encoding.h"

namespace tape::cpu {

/// A WeightEncoding, with its planes worked out.
struct TileLayout {
  WeightEncoding encoding;
  std::array<PlaneLayout, kPlaneCount> planes;
  std::int64_t step_columns;
  std::int64_t steps;
  std::int64_t row_words;
};

/// A code is masked where it lies in its word, which saves a shift, so it is 2^this times too large. Its
/// input is divided by as much. The top code of a word is shifted down, since it would be taken for negative.
constexpr int code_exponent(int bits, bool float_codes, int slot) {
  const int width = bits == 8 ? 8 : 4;
  return float_codes || (slot + 1) * width == 32 ? 0 : slot * width;
}

struct TileProduct {
  const TileLayout& layout;
  const std::uint32_t* tile;
  /// Each row has its inputs, divided as code_exponent() says and padded with zeros, and then each step's
  /// sum.
  const float* inputs;
  std::int64_t pitch;
  std::int64_t rows;
  /// [rows, kTileRows]
  float* totals;
};

}  // namespace tape::cpu
