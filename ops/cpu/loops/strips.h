// The GEMM micro-kernel. A strip of the right operand, [depth, kStrip], stays in the first-level cache while
// the left's rows pass it in tiles whose sums fill the registers. The left is read where it lies. Meanwhile
// the next strip is prefetched, a share in each tile.
#pragma once

#include "ops/cpu/loops/vector_parts.h"

namespace tape::cpu::TAPE_SET {

inline constexpr int kStripVectors = kLanes == 4 ? 4 : 2;
inline constexpr Index kStrip = kStripVectors * kLanes;
inline constexpr int kRegisterRows = kLanes == 16 ? 8 : 6;
/// For half a strip, which needs more rows to keep as many sums in flight.
inline constexpr int kNarrowRows = 10;

/// Where the cache lines of a strip's source lie, from its start.
class StripLines {
 public:
  StripLines(Index runs, Bytes apart, Bytes length) {
    for (Index run = 0; run < runs; ++run) {
      for (Bytes at = 0; at < length && count_ < kMost; at += kCacheLine) {
        offsets_[count_++] = run * apart + at;
      }
    }
    offsets_[count_] = 0;
  }

  std::span<const Bytes> all() const { return {offsets_.data(), static_cast<std::size_t>(count_)}; }

 private:
  static constexpr Index kMost = 2 * kDepthRun;

  /// They are taken two at a time.
  std::array<Bytes, kMost + 1> offsets_;
  Index count_ = 0;
};

inline StripLines lines_of(const RightOperand& right, Index depth, Bytes width) {
  if (right.packed_depth != 0) {
    return {1, 0, depth * kStrip * width};
  }
  return right.step_stride == 1 ? StripLines(kStrip, right.column_stride * width, depth * width)
                                : StripLines(depth, right.step_stride * width, kStrip * width);
}

template <typename Stored>
const Stored* element(const RightOperand& right, Index step, Index column) {
  return static_cast<const Stored*>(right.data) + step * right.step_stride + column * right.column_stride;
}

/// T is float, or a word that holds several steps of the depth: two int16_t if it is unsigned, or else four
/// bytes.
template <typename T>
struct StripProduct {
  T* sums;
  Index pitch;
  const T* left;
  Index left_pitch;
  const T* strip;
  Index columns;
  Index depth;
  bool adds;
  const void* next;
  std::span<const Bytes> lines;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): compilers keep plain arrays in registers.
template <typename T>
[[gnu::noinline]] void write_part(T* sums, auto totals, Index columns, bool adds) {
  for (Index column = 0; column < columns; ++column) {
    sums[column] = adds ? sums[column] + totals[column] : totals[column];
  }
}

template <typename T, int Rows, int Vectors>
void multiply_tile(const StripProduct<T>& tile) {
  Vector<T> totals[Rows][Vectors] = {};
  const T* left = tile.left;
  const T* strip = tile.strip;
  const Index left_pitch = tile.left_pitch;
  const auto step = [&](Index at) __attribute__((always_inline)) {
    Vector<T> weights[Vectors];
#pragma GCC unroll 4
    for (int part = 0; part < Vectors; ++part) {
      weights[part] = load(strip + at * kStrip + part * kLanes);
    }
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
      T factor;
      std::memcpy(&factor, left + row * left_pitch + at, sizeof factor);
#pragma GCC unroll 4
      for (int part = 0; part < Vectors; ++part) {
        totals[row][part] = multiply_add(broadcast(factor), weights[part], totals[row][part]);
      }
    }
  };
  const T* const end = left + tile.depth;
  const Bytes* line = tile.lines.data();
  for (const Bytes* last = line + tile.lines.size(); line < last && end - left >= 2; line += 2) {
    prefetch(tile.next, line[0]);
    prefetch(tile.next, line[1]);
    step(0);
    step(1);
    left += 2;
    strip += 2 * kStrip;
  }
#pragma GCC unroll 4
  for (; left < end; ++left, strip += kStrip) {
    step(0);
  }
  const Index columns = tile.columns;
  const Index pitch = tile.pitch;
  const bool adds = tile.adds;
  T* const sums = tile.sums;
#pragma GCC unroll 32
  for (int each = 0; each < Rows * Vectors; ++each) {
    const Index column = each % Vectors * kLanes;
    T* const to = sums + each / Vectors * pitch + column;
    const Vector<T> total = totals[each / Vectors][each % Vectors];
    if (column + kLanes <= columns) [[likely]] {
      store(to, adds ? load(to) + total : total);
    } else {
      write_part(to, total, columns - column, adds);
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <typename T, int Vectors, std::size_t... Less>
constexpr auto tiles_by_height(std::index_sequence<Less...> /*heights*/) {
  return std::array{&multiply_tile<T, Less + 1, Vectors>...};
}

/// The tiles are of even heights, since one of a row or two would wait for its own sums.
template <typename T>
void multiply_strip(StripProduct<T> tile, Index rows) {
  static constexpr auto kWide = tiles_by_height<T, kStripVectors>(std::make_index_sequence<kRegisterRows>());
  static constexpr auto kNarrow =
      tiles_by_height<T, kStripVectors / 2>(std::make_index_sequence<kNarrowRows>());
  using Tiles = std::span<const typename decltype(kWide)::value_type>;
  const Tiles by_height = tile.columns > kStrip / 2 ? Tiles(kWide) : Tiles(kNarrow);
  const Index tiles = (rows + std::ssize(by_height) - 1) / std::ssize(by_height);
  const Index height = rows / tiles;
  const Index taller = rows % tiles;
  std::span<const Bytes> lines = tile.lines;
  const std::size_t share = (lines.size() + tiles - 1) / tiles;
  for (Index number = 0; number < tiles; ++number) {
    const Index own = height + (number < taller ? 1 : 0);
    tile.lines = lines.first(std::min(share, lines.size()));
    lines = lines.subspan(tile.lines.size());
    by_height[own - 1](tile);
    tile.sums += own * tile.pitch;
    tile.left += own * tile.left_pitch;
  }
}

}  // namespace tape::cpu::TAPE_SET
