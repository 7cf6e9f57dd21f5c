// Products of bytes, on the micro-kernel of strips.h. A lane holds several steps of the depth: two of 16
// bits, which have lost their zero points, or with VNNI four bytes, whose zero points are accounted for after
// the sums.
#include "ops/cpu/loops/strips.h"

namespace tape::cpu::TAPE_SET {
namespace {

/// Flipping the top bit makes a signed byte an unsigned one that is 128 more.
int flip_of(DType type) { return type == DType::I8 ? 128 : 0; }

/// Calls take(step, byte as unsigned) for one row of the left.
template <typename Take>
[[gnu::always_inline]] inline void for_each_byte(const IntegerProduct& product, Index row, Index first,
                                                 Index depth, const Take& take) {
  const int flip = flip_of(product.left.type);
  const Index stride = product.left.step_stride;
  const std::uint8_t* __restrict bytes = element<std::uint8_t>(product.left, first, row);
  // The first loop vectorises.
  for (Index step = 0; stride == 1 && step < depth; ++step) {
    take(step, bytes[step] ^ flip);
  }
  for (Index step = 0; stride != 1 && step < depth; ++step) {
    take(step, bytes[step * stride] ^ flip);
  }
}

/// One step of some columns of the right, as unsigned bytes. Other lanes are `spare`.
[[gnu::always_inline]] inline Ints line_of(const RightOperand& right, Index step, Index column, Index lanes,
                                           Ints spare) {
  const auto* const start = element<std::uint8_t>(right, step, column);
  const int flip = flip_of(right.type);
  if (lanes == kLanes && right.column_stride == 1) {
    return load_integers(start) ^ flip;
  }
  for (Index lane = 0; lane < lanes; ++lane) {
    spare[lane] = start[lane * right.column_stride] ^ flip;
  }
  return spare;
}

/// As unsigned bytes.
Ints zero_points_of(const IntegerProduct& product, Index column, Index lanes) {
  Ints zeros = {};
  for (Index lane = 0; lane < lanes; ++lane) {
    zeros[lane] = product.right_zeros[column + lane] + flip_of(product.right.type);
  }
  return zeros;
}

class PairPacking {
 public:
  using Word = std::uint32_t;
  static constexpr Index kSteps = 2;

  void pack_left(const IntegerProduct& product, Index first, Index depth) {
    for (Index row = 0; row < product.rows; ++row) {
      auto* __restrict to = reinterpret_cast<std::int16_t*>(product.panel + row * kIntegerPanelPitch);
      const int zero = product.left_zeros[row] + flip_of(product.left.type);
      for_each_byte(product, row, first, depth,
                    [&](Index step, int byte) { to[step] = static_cast<std::int16_t>(byte - zero); });
      to[depth] = 0;
    }
  }

  void pack_right(Word* to, const IntegerProduct& product, Index first, Index depth, Index column,
                  Index lanes) {
    const Ints zeros = zero_points_of(product, column, lanes);
    const auto line = [&](Index step) {
      return Words(line_of(product.right, first + step, column, lanes, zeros) - zeros);
    };
    for (Index step = 0; step < depth; step += 2, to += kStrip) {
      store(to, (line(step) & 0xffffU) | (step + 1 < depth ? line(step + 1) << 16 : Words{}));
    }
  }

  void finish(const IntegerProduct& /*product*/, Index /*column*/) {}
};

#if defined(__AVX512BW__) && TAPE_LANES == 16
/// The left is unsigned and the right signed, as the instruction wants. With a and b for their zero points,
/// sum((x - a) * (y - b)) = sum(x * y) - a * sum(y) - b * sum(x - a).
class QuadPacking {
 public:
  using Word = std::int32_t;
  static constexpr Index kSteps = 4;

  /// A row's last two words are a and sum(x - a).
  void pack_left(const IntegerProduct& product, Index first, Index depth) {
    for (Index row = 0; row < product.rows; ++row) {
      std::uint32_t* const words = product.panel + row * kIntegerPanelPitch;
      auto* __restrict to = reinterpret_cast<std::uint8_t*>(words);
      const int zero = product.left_zeros[row] + flip_of(product.left.type);
      int sum = 0;
      words[depth / 4] = 0;
      for_each_byte(product, row, first, depth, [&](Index step, int byte) { sum += to[step] = byte; });
      words[kIntegerPanelPitch - 2] = zero;
      words[kIntegerPanelPitch - 1] = sum - zero * depth;
    }
  }

  void pack_right(Word* to, const IntegerProduct& product, Index first, Index depth, Index column,
                  Index lanes) {
    const auto line = [&](Index step) {
      return step < depth ? Words(line_of(product.right, first + step, column, lanes, Ints{}) ^ 128)
                          : Words{};
    };
    Ints sums = {};
    for (Index step = 0; step < depth; step += 4, to += kStrip) {
      const auto quads = Ints(line(step) | line(step + 1) << 8 | line(step + 2) << 16 | line(step + 3) << 24);
      store(to, quads);
      sums = multiply_add(broadcast(0x01010101), quads, sums);
    }
    store(&sums_[column % kStrip], sums);
    store(&zeros_[column % kStrip], zero_points_of(product, column, lanes) - 128);
  }

  void finish(const IntegerProduct& product, Index column) {
    const Index columns = std::min(kStrip, product.columns - column);
    for (Index row = 0; row < product.rows; ++row) {
      const std::uint32_t* const ends = product.panel + (row + 1) * kIntegerPanelPitch - 2;
      const auto [zero, sum] = std::pair(ends[0], ends[1]);
      std::uint32_t* __restrict to = product.sums + row * product.pitch + column;
      for (Index each = 0; each < columns; ++each) {
        to[each] -= zero * sums_[each] + sum * zeros_[each];
      }
    }
  }

 private:
  std::array<std::uint32_t, kStrip> sums_{};
  std::array<std::uint32_t, kStrip> zeros_{};
};
#endif

template <typename Packing>
void multiply_bytes(const IntegerProduct& product) {
  using Word = typename Packing::Word;
  constexpr Index kRun = Packing::kSteps * kDepthRun;
  alignas(kCacheLine) std::array<Word, kDepthRun * kStrip> strip;
  Packing packing;
  const StripLines lines = lines_of(product.right, std::min(product.depth, kRun), 1);
  for (Index step = 0; step < product.depth; step += kRun) {
    const Index depth = std::min(kRun, product.depth - step);
    packing.pack_left(product, step, depth);
    for (Index column = 0; column < product.columns; column += kStrip) {
      for (Index part = 0; part < kStrip; part += kLanes) {
        packing.pack_right(strip.data() + part, product, step, depth, column + part,
                           std::clamp<Index>(product.columns - column - part, 0, kLanes));
      }
      multiply_strip<Word>(
          {reinterpret_cast<Word*>(product.sums + column), product.pitch,
           reinterpret_cast<const Word*>(product.panel), kIntegerPanelPitch, strip.data(),
           product.columns - column, (depth + Packing::kSteps - 1) / Packing::kSteps, step > 0,
           element<std::uint8_t>(product.right, step, column + kStrip), lines.all()},
          product.rows);
      packing.finish(product, column);
    }
  }
}

}  // namespace

void add_integer_loops(VectorLoops& loops) {
  loops.multiply_integers = multiply_bytes<PairPacking>;
#if defined(__AVX512BW__) && TAPE_LANES == 16
  if (__builtin_cpu_supports("avx512vnni")) {
    loops.multiply_integers = multiply_bytes<QuadPacking>;
  }
#endif
}

}  // namespace tape::cpu::TAPE_SET
