#include "compiler/quantised/decoding.h"

#include "ops/definitions/composites/layers/quantized.h"

namespace tape::compiler {
namespace {

class RowDecoder {
 public:
  RowDecoder(Value packed, const WeightEncoding& encoding, std::optional<Value> rows)
      : packed_(packed), encoding_(encoding), rows_(rows) {}

  Value run() const {
    Value codes = items_of(Plane::Codes);
    if (encoding_.plane(Plane::HighBits).exists()) {
      codes = codes + items_of(Plane::HighBits) * 16;
    }
    Value levels =
        cast(encoding_.float_codes ? bitcast(cast(codes, DType::U8), DType::F8E4M3) : codes, DType::F32);
    if (encoding_.zero_points) {
      levels = levels - by_column(cast(items_of(Plane::ZeroPoints), DType::F32), encoding_.group);
    } else if (encoding_.fixed_zero_point() != 0) {
      levels = levels + -encoding_.fixed_zero_point();
    }
    Value values = scales_of(Plane::Scales, Plane::ScaleFactors) * levels;
    if (encoding_.minimums) {
      values = values + scales_of(Plane::Minimums, Plane::MinimumFactors);
    }
    return narrow(narrow(values, 1, 0, encoding_.columns), 0, 0, rows_ ? rows_->shape()[0] : encoding_.rows);
  }

 private:
  /// [rows, the plane's words]. All the rows are those of whole tiles.
  Value words_of(const PlaneLayout& plane) const {
    const std::int64_t tile_words = encoding_.row_words() * kTileRows;
    if (!rows_) {
      const Value tiles = reshape(narrow(packed_, 0, kHeaderWords, encoding_.tiles() * tile_words),
                                  {encoding_.tiles(), encoding_.row_words(), kTileRows});
      return reshape(transpose(narrow(tiles, 1, plane.first_word, plane.words)),
                     {encoding_.tiles() * kTileRows, plane.words});
    }
    const Value tile_rows = number(*rows_, kTileRows);
    const Value first = map(Opcode::Divide, {*rows_, tile_rows}) * static_cast<double>(tile_words) +
                        map(Opcode::Remainder, {*rows_, tile_rows}) +
                        static_cast<double>(kHeaderWords + plane.first_word * kTileRows);
    const Value places = first + iota_along(packed_.graph(), plane.words, 1, 2) * kTileRows;
    return reshape(gather(packed_, reshape(places, {places.node().count()}), 0), places.shape());
  }

  /// [rows, the plane's items], as U32.
  Value items_of(Plane which) const {
    const PlaneLayout plane = encoding_.plane(which);
    const Value words = words_of(plane);
    if (plane.bits == 32) {
      return words;
    }
    const Value shifts = cast(iota(packed_.graph(), plane.items_per_word()), DType::U32) * plane.bits;
    const Value items = map(Opcode::And, {map(Opcode::ShiftRight, {unsqueeze(words, -1), shifts}),
                                          number(words, (1 << plane.bits) - 1)});
    return narrow(reshape(items, {words.shape()[0], plane.words * plane.items_per_word()}), 1, 0,
                  plane.items);
  }

  /// Repeats each item for the `span` columns that share it.
  Value by_column(Value items, std::int64_t span) const {
    const Sizes& shape = items.shape();
    const Value repeated = broadcast_to(unsqueeze(items, -1), {shape[0], shape[1], span});
    return narrow(reshape(repeated, {shape[0], shape[1] * span}), 1, 0, encoding_.padded_columns());
  }

  Value scales_of(Plane scales, Plane factors) const {
    const DType type = encoding_.scale_type;
    const Value whole =
        by_column(widened(bitcast(cast(items_of(scales), bits_type(type)), type)), encoding_.group);
    return encoding_.subgroup == 0
               ? whole
               : whole * by_column(cast(cast(items_of(factors), DType::I8), DType::F32), encoding_.subgroup);
  }

  Value packed_;
  const WeightEncoding& encoding_;
  std::optional<Value> rows_;
};

/// `start` is the word at which the places lie.
Value gathered_columns(Value matrix, Value packed, const WeightEncoding& encoding, std::int64_t start) {
  return encoding.reordered ? gather(matrix, unsqueeze(narrow(packed, 0, start, encoding.columns), 0), 1)
                            : matrix;
}

}  // namespace

Value dequantized(Value packed, const WeightEncoding& encoding) {
  const Value matrix = composite(kDequantize, {packed}, QuantizedSettings{encoding}.attributes())[0];
  return encoding.transposed ? transpose(matrix) : matrix;
}

Value decoded_rows(Value packed, const WeightEncoding& encoding, std::optional<Value> rows) {
  return RowDecoder(packed, encoding, rows).run();
}

Value to_stored_order(Value matrix, Value packed, const WeightEncoding& encoding) {
  return gathered_columns(matrix, packed, encoding, encoding.order_start());
}

Value from_stored_order(Value matrix, Value packed, const WeightEncoding& encoding) {
  return gathered_columns(matrix, packed, encoding, encoding.order_start() + encoding.columns);
}

}  // namespace tape::compiler
