#include "base/quantised/packing.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <numeric>
#include <thread>

#include "base/error.h"

namespace tape {
namespace {

/// Calls work(first row, end row) for runs of whole tiles, on as many threads as the matrix is worth.
void for_tile_ranges(const WeightEncoding& encoding,
                     const std::function<void(std::int64_t, std::int64_t)>& work) {
  constexpr std::int64_t kWorthAThread = 1 << 18;
  const std::int64_t tiles = encoding.tiles();
  const std::int64_t threads = std::clamp<std::int64_t>(
      encoding.rows * encoding.columns / kWorthAThread, 1,
      std::min<std::int64_t>(tiles, std::max(std::thread::hardware_concurrency(), 1U)));
  const auto start_of = [&](std::int64_t part) {
    return std::min(tiles * part / threads * kTileRows, encoding.rows);
  };
  std::vector<std::future<void>> others;
  for (std::int64_t part = 1; part < threads; ++part) {
    others.push_back(
        std::async(std::launch::async | std::launch::deferred, work, start_of(part), start_of(part + 1)));
  }
  work(0, start_of(1));
  std::ranges::for_each(others, [](std::future<void>& other) { other.get(); });
}

std::int64_t first_word_of_row(const WeightEncoding& encoding, std::int64_t row) {
  return kHeaderWords + row / kTileRows * encoding.row_words() * kTileRows + row % kTileRows;
}

std::uint32_t scale_bits(float scale, DType type) {
  return type == DType::F32   ? std::bit_cast<std::uint32_t>(scale)
         : type == DType::F16 ? Half(scale).bits
                              : BFloat(scale).bits;
}

float scale_from_bits(std::uint32_t bits, DType type) {
  const auto narrow = static_cast<std::uint16_t>(bits);
  return type == DType::F32   ? std::bit_cast<float>(bits)
         : type == DType::F16 ? static_cast<float>(std::bit_cast<Half>(narrow))
                              : static_cast<float>(std::bit_cast<BFloat>(narrow));
}

std::uint32_t item_mask(const PlaneLayout& plane) { return ~0U >> (32U - plane.bits); }

/// `row` is the row's first word. `bits_of` gives an item's bits, and perhaps others above them.
template <typename Items, typename BitsOf>
void write_plane(std::uint32_t* row, const PlaneLayout& plane, const Items& items, const BitsOf& bits_of) {
  for (std::int64_t word = 0, next = 0; word < plane.words; ++word) {
    std::uint32_t bits = 0;
    for (unsigned shift = 0; shift < 32 && next < plane.items; shift += plane.bits) {
      bits |= (static_cast<std::uint32_t>(bits_of(items[next++])) & item_mask(plane)) << shift;
    }
    row[(plane.first_word + word) * kTileRows] = bits;
  }
}

void write_row(std::uint32_t* words, const WeightEncoding& encoding, const QuantizedRow& row) {
  const auto as_scale = [&](float scale) { return scale_bits(scale, encoding.scale_type); };
  const auto as_byte = [](auto item) { return static_cast<std::uint8_t>(item); };
  write_plane(words, encoding.plane(Plane::Codes), row.codes, as_byte);
  write_plane(words, encoding.plane(Plane::HighBits), row.codes, [](unsigned code) { return code >> 4U; });
  write_plane(words, encoding.plane(Plane::Scales), row.scales, as_scale);
  write_plane(words, encoding.plane(Plane::ScaleFactors), row.scale_factors, as_byte);
  write_plane(words, encoding.plane(Plane::ZeroPoints), row.zero_points, as_byte);
  write_plane(words, encoding.plane(Plane::Minimums), row.minimums, as_scale);
  write_plane(words, encoding.plane(Plane::MinimumFactors), row.minimum_factors, as_byte);
}

/// A file's tensor need not be aligned.
std::uint32_t word_at(const HostTensor& packed, std::int64_t index) {
  std::uint32_t word = 0;
  std::memcpy(&word, &packed.bytes()[4 * index], sizeof word);
  return word;
}

void read_row(const HostTensor& packed, const WeightEncoding& encoding, std::int64_t number,
              QuantizedRow& row) {
  const auto read = [&, first = first_word_of_row(encoding, number)](Plane which, auto& items,
                                                                     const auto& take) {
    const PlaneLayout plane = encoding.plane(which);
    for (std::int64_t word = 0, next = 0; word < plane.words; ++word) {
      const std::uint32_t bits = word_at(packed, first + (plane.first_word + word) * kTileRows);
      for (unsigned shift = 0; shift < 32 && next < plane.items; shift += plane.bits) {
        take(items[next++], (bits >> shift) & item_mask(plane));
      }
    }
  };
  const auto as_scale = [&](float& item, std::uint32_t bits) {
    item = scale_from_bits(bits, encoding.scale_type);
  };
  const auto as_byte = []<typename Item>(Item& item, std::uint32_t bits) { item = static_cast<Item>(bits); };
  read(Plane::Codes, row.codes, as_byte);
  read(Plane::HighBits, row.codes, [](std::uint8_t& code, std::uint32_t bits) { code |= bits << 4U; });
  read(Plane::Scales, row.scales, as_scale);
  read(Plane::ScaleFactors, row.scale_factors, as_byte);
  read(Plane::ZeroPoints, row.zero_points, as_byte);
  read(Plane::Minimums, row.minimums, as_scale);
  read(Plane::MinimumFactors, row.minimum_factors, as_byte);
}

/// Calls take(stored column, value) for each element.
template <typename Take>
void decode_row(const QuantizedRow& row, const WeightEncoding& encoding, const Take& take) {
  const std::int64_t run = encoding.subgroup == 0 ? encoding.group : encoding.subgroup;
  for (std::int64_t first = 0; first < encoding.columns; first += run) {
    const auto with_factor = [&](float value, const std::vector<std::int8_t>& factors) {
      return factors.empty() ? value : value * static_cast<float>(factors[first / run]);
    };
    const std::int64_t group = first / encoding.group;
    const float scale = with_factor(row.scales[group], row.scale_factors);
    const float minimum = encoding.minimums ? with_factor(row.minimums[group], row.minimum_factors) : -0.0F;
    const int zero_point = encoding.zero_points ? row.zero_points[group] : encoding.fixed_zero_point();
    for (std::int64_t column = first; column < std::min(first + run, encoding.columns); ++column) {
      const std::uint8_t code = row.codes[column];
      const float level = encoding.float_codes ? static_cast<float>(std::bit_cast<Float8E4M3>(code))
                                               : static_cast<float>(code - zero_point);
      take(column, scale * level + minimum);
    }
  }
}

void check_column_order(std::span<const std::uint32_t> order, std::int64_t columns) {
  std::vector<bool> seen(columns);
  for (const std::uint32_t column : order) {
    if (column < columns) {
      seen[column] = true;
    }
  }
  if (std::ssize(order) != columns || std::count(seen.begin(), seen.end(), true) != columns) {
    fail(ErrorCode::BadInput, "its column order does not name each of {} columns once", columns);
  }
}

}  // namespace

QuantizedRow::QuantizedRow(const WeightEncoding& encoding)
    : codes(encoding.plane(Plane::Codes).items),
      scales(encoding.plane(Plane::Scales).items),
      minimums(encoding.plane(Plane::Minimums).items),
      scale_factors(encoding.plane(Plane::ScaleFactors).items),
      minimum_factors(encoding.plane(Plane::MinimumFactors).items),
      zero_points(encoding.plane(Plane::ZeroPoints).items) {}

HostTensor pack_rows(const WeightEncoding& encoding,
                     const std::function<void(std::int64_t, QuantizedRow&)>& fill,
                     std::span<const std::uint32_t> order) {
  HostTensor packed = empty_packed_matrix(encoding);
  auto* words = reinterpret_cast<std::uint32_t*>(packed.mutable_bytes().data());
  if (encoding.reordered) {
    check_column_order(order, encoding.columns);
    for (std::uint32_t stored = 0; stored < order.size(); ++stored) {
      words[encoding.order_start() + stored] = order[stored];
      words[encoding.order_start() + encoding.columns + order[stored]] = stored;
    }
  }
  for_tile_ranges(encoding, [&](std::int64_t first, std::int64_t end) {
    QuantizedRow row(encoding);
    for (std::int64_t number = first; number < end; ++number) {
      fill(number, row);
      write_row(words + first_word_of_row(encoding, number), encoding, row);
    }
  });
  return packed;
}

HostTensor dequantize(const HostTensor& packed, const WeightEncoding& encoding) {
  std::vector<std::uint32_t> order(encoding.columns);
  std::iota(order.begin(), order.end(), 0);
  if (encoding.reordered) {
    std::ranges::transform(order, order.begin(), [&](std::int64_t stored) {
      return word_at(packed, encoding.order_start() + stored);
    });
    check_column_order(order, encoding.columns);
  }
  HostTensor matrix(DType::F32, encoding.shape());
  auto* values = reinterpret_cast<float*>(matrix.mutable_bytes().data());
  const std::int64_t row_stride = encoding.transposed ? 1 : encoding.columns;
  const std::int64_t column_stride = encoding.transposed ? encoding.rows : 1;
  for_tile_ranges(encoding, [&](std::int64_t first, std::int64_t end) {
    QuantizedRow row(encoding);
    for (std::int64_t number = first; number < end; ++number) {
      read_row(packed, encoding, number, row);
      decode_row(row, encoding, [&](std::int64_t column, float value) {
        values[number * row_stride + order[column] * column_stride] = value;
      });
    }
  });
  return matrix;
}

}  // namespace tape
