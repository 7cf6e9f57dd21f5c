// One row of x multiplies codes as they are unpacked. More rows share a panel of one step's codes.
#include "ops/cpu/loops/vector_parts.h"

namespace tape::cpu::TAPE_SET {
namespace {

constexpr Index kTileVectors = kTileRows / kLanes;
using TileFloats = std::array<Floats, kTileVectors>;

/// Calls work(std::integral_constant<Index, i>()) for each i below Count.
template <Index Count, typename Work>
[[gnu::always_inline]] inline void for_constants(const Work& work) {
  [&]<Index... Each>(std::integer_sequence<Index, Each...>) __attribute__((always_inline)) {
    (work(std::integral_constant<Index, Each>()), ...);
  }
  (std::make_integer_sequence<Index, Count>());
}

[[gnu::always_inline]] inline Floats as_floats(Words integers) {
  return __builtin_convertvector(Ints(integers), Floats);
}

template <int Distance>
[[gnu::always_inline]] inline Words shifted_left(Words words) {
  return Distance >= 0 ? words << std::max(Distance, 0) : words >> std::max(-Distance, 0);
}

/// The scales, zero points and minimums of the current step, for each row of the tile.
class StepScales {
 public:
  StepScales(const TileLayout& layout, const std::uint32_t* tile) : layout_(layout), tile_(tile) {
    negated_zero_points.fill(broadcast(static_cast<float>(-layout_.encoding.fixed_zero_point())));
  }

  /// Columns must rise.
  [[gnu::always_inline]] void move_to(Index column) {
    const WeightEncoding& encoding = layout_.encoding;
    const bool has_factors = encoding.subgroup != 0;
    if (advance(group_, encoding.group, column)) {
      read_floats(Plane::Scales, has_factors ? group_scales_ : scales);
      if (encoding.minimums) {
        read_floats(Plane::Minimums, has_factors ? group_minimums_ : minimums);
      }
      if (encoding.zero_points) {
        read<8>(Plane::ZeroPoints, group_,
                [&](Index part, Words top) { negated_zero_points[part] = -as_floats(top >> 24); });
      }
    }
    if (has_factors && advance(subgroup_, encoding.subgroup, column)) {
      apply_factors(Plane::ScaleFactors, group_scales_, scales);
      if (encoding.minimums) {
        apply_factors(Plane::MinimumFactors, group_minimums_, minimums);
      }
    }
  }

  /// Adds a step's sum to `totals`. `inputs` is the sum of its inputs.
  [[gnu::always_inline]] void add_to(float* totals, Index part, Floats sum, Floats inputs,
                                     bool has_minimums) const {
    const Floats total = multiply_add(sum, scales[part], load(totals + part * kLanes));
    store(totals + part * kLanes, has_minimums ? multiply_add(inputs, minimums[part], total) : total);
  }

  TileFloats scales{};
  TileFloats minimums{};
  TileFloats negated_zero_points{};

 private:
  /// Whether `number` had to rise to be that of the run which holds `column`. It spares a division.
  static bool advance(Index& number, Index span, Index column) {
    const Index before = number;
    while ((number + 1) * span <= column) {
      ++number;
    }
    return number != before;
  }

  /// Calls take(part, words) with the item in the top bits of each word.
  template <Index Bits, typename Take>
  [[gnu::always_inline]] void read(Plane plane, std::uint64_t item, const Take& take) const {
    constexpr std::uint64_t kPerWord = 32 / Bits;
    const std::uint32_t* words =
        tile_ + (layout_.planes[static_cast<std::size_t>(plane)].first_word + item / kPerWord) * kTileRows;
    const auto shift = static_cast<std::uint32_t>(32 - Bits - item % kPerWord * Bits);
    for_constants<kTileVectors>([&](Index part) { take(part, load(words + part * kLanes) << shift); });
  }

  [[gnu::always_inline]] void read_floats(Plane plane, TileFloats& to) const {
    if (layout_.encoding.scale_type == DType::F32) {
      read<32>(plane, group_, [&](Index part, Words top) { to[part] = Floats(top); });
    } else if (layout_.encoding.scale_type == DType::BF16) {
      read<16>(plane, group_, [&](Index part, Words top) { to[part] = element_of<BFloat>(Floats(top), 1); });
    } else {
      read<16>(plane, group_, [&](Index part, Words top) { to[part] = element_of<Half>(Floats(top), 1); });
    }
  }

  [[gnu::always_inline]] void apply_factors(Plane plane, const TileFloats& whole, TileFloats& to) const {
    read<8>(plane, subgroup_,
            [&](Index part, Words top) { to[part] = whole[part] * as_floats(Words(Ints(top) >> 24)); });
  }

  const TileLayout& layout_;
  const std::uint32_t* tile_;
  Index group_ = -1;
  Index subgroup_ = -1;
  TileFloats group_scales_{};
  TileFloats group_minimums_{};
};

template <int Bits, bool FloatCodes>
class TileMultiplier {
 public:
  explicit TileMultiplier(const TileProduct& product)
      : product_(product), layout_(product.layout), step_(layout_, product.tile) {}

  void run() {
    std::fill_n(product_.totals, product_.rows * kTileRows, 0.0F);
    for (Index step = 0; step < layout_.steps; ++step) {
      step_.move_to(step * layout_.step_columns);
      prefetch_scales(step);
      if (product_.rows == 1) {
        multiply_one_row(step);
      } else {
        multiply_rows(step);
      }
    }
  }

  /// Writes the elements of some steps to `totals`, as [columns, kTileRows].
  void decode(Index first_step, Index end_step) {
    std::array<float, kSlots> units{};
    for_constants<kSlots>([&](Index slot) {
      units[slot] = 1 / static_cast<float>(1 << code_exponent(Bits, FloatCodes, static_cast<int>(slot)));
    });
    float* values = product_.totals;
    for (Index step = first_step; step < end_step; ++step) {
      step_.move_to(step * layout_.step_columns);
      unpack_panel(step);
      for (Index column = 0; column < layout_.step_columns; ++column, values += kTileRows) {
        for (Index part = 0; part < kTileVectors; ++part) {
          const Floats levels = multiply_add(panel_[column][part], broadcast(units[column % kSlots]),
                                             step_.negated_zero_points[part]);
          store(values + part * kLanes, multiply_add(levels, step_.scales[part], step_.minimums[part]));
        }
      }
    }
  }

 private:
  static constexpr int kWidth = Bits == 8 ? 8 : 4;
  static constexpr Index kSlots = 32 / kWidth;
  static constexpr int kHighBits = Bits % 4;
  static constexpr Bytes kAhead = 1024;

  /// An E4M3 code is an f32 with a shorter exponent. Where that is 0, the f32 is 2^-7 + half of the true
  /// value.
  [[gnu::always_inline]] static Floats from_e4m3(Words top) {
    const Floats normal = Floats(((top >> 4) & 0x07f00000U) + (120U << 23U));
    const Floats subnormal = multiply_add(normal, broadcast(2.0F), broadcast(-0x1p-6F));
    return Floats(Words(subnormal < normal ? subnormal : normal) | (top & 0x80000000U));
  }

  /// `high` has this word's high bits in its lowest ones.
  template <int Slot>
  [[gnu::always_inline]] static Floats code_of(Words low, Words high) {
    constexpr int kExponent = code_exponent(Bits, FloatCodes, Slot);
    if constexpr (FloatCodes) {
      return from_e4m3(low << (24 - 8 * Slot));
    }
    const Words code = Slot == kSlots - 1 ? low >> (32 - kWidth) : low & (((1U << kWidth) - 1) << kExponent);
    if constexpr (kHighBits == 0) {
      return as_floats(code);
    }
    return as_floats(code | (shifted_left<kExponent + 4 - Slot * kHighBits>(high) &
                             (((1U << kHighBits) - 1) << (kExponent + 4))));
  }

  /// Calls take(column in the step, part, codes), with each part's columns in order.
  template <typename Take>
  [[gnu::always_inline]] void for_each_code(Index step, const Take& take) const {
    const Index words = layout_.step_columns / kSlots;
    for (Index word = 0; word < words; ++word) {
      const auto number = static_cast<std::uint64_t>(step * words + word);
      const std::uint32_t* low = product_.tile + number * kTileRows;
      const std::uint32_t* high =
          product_.tile + (layout_.planes[1].first_word + number * kHighBits / 4) * kTileRows;
      const auto shift = static_cast<std::uint32_t>(number * kHighBits % 4 * 8);
      for_constants<4 * kTileRows / kCacheLine>(
          [&](Index line) { prefetch(low, kAhead + line * kCacheLine); });
      for_constants<kSlots>([&](auto slot) __attribute__((always_inline)) {
        for_constants<kTileVectors>([&](Index part) __attribute__((always_inline)) {
          take(word * kSlots + slot, part,
               code_of<slot>(load(low + part * kLanes),
                             kHighBits == 0 ? Words() : load(high + part * kLanes) >> shift));
        });
        // Otherwise the compiler keeps all of the words in registers, and moves the sums to memory.
        asm("" : "+r"(low), "+r"(high));
      });
    }
  }

  /// The planes after the codes are read slowly, in short runs that the processor does not foresee.
  [[gnu::always_inline]] void prefetch_scales(Index step) const {
    const Index first = layout_.planes[1].first_word;
    const Index lines = (layout_.row_words - first) * 4 * kTileRows / kCacheLine;
    for (Index line = step * lines_per_step_; line < std::min(lines, (step + 1) * lines_per_step_); ++line) {
      prefetch(product_.tile, 4 * kTileRows * (layout_.row_words + first) + line * kCacheLine);
    }
  }

  Floats sum_of_inputs(Index row, Index step) const {
    return broadcast(product_.inputs[row * product_.pitch + layout_.steps * layout_.step_columns + step]);
  }

  [[gnu::always_inline]] void multiply_one_row(Index step) const {
    const float* x = product_.inputs + step * layout_.step_columns;
    const Floats inputs = sum_of_inputs(0, step);
    TileFloats sums;
    for_constants<kTileVectors>([&](Index part) { sums[part] = step_.negated_zero_points[part] * inputs; });
    for_each_code(
        step, [&](Index column, Index part, Floats codes) __attribute__((always_inline)) {
          sums[part] = multiply_add(codes, broadcast(x[column]), sums[part]);
        });
    const bool has_minimums = layout_.encoding.minimums;
    for_constants<kTileVectors>(
        [&](Index part) { step_.add_to(product_.totals, part, sums[part], inputs, has_minimums); });
  }

  void unpack_panel(Index step) {
    for_each_code(
        step, [&](Index column, Index part, Floats codes)
                  __attribute__((always_inline)) { panel_[column][part] = codes; });
  }

  void multiply_rows(Index step) {
    unpack_panel(step);
    Index row = 0;
    // Threes and twos make up any count, and a lone row would keep too few sums in flight.
    for (; row + 3 <= product_.rows && row + 4 != product_.rows; row += 3) {
      multiply_panel<3>(row, step);
    }
    for (; row < product_.rows; row += 2) {
      multiply_panel<2>(row, step);
    }
  }

  template <Index Rows>
  [[gnu::always_inline]] void multiply_panel(Index first_row, Index step) const {
    constexpr Index kParts = 4;
    const float* x = product_.inputs + first_row * product_.pitch + step * layout_.step_columns;
    const bool has_minimums = layout_.encoding.minimums;
    for (Index first = 0; first < kTileVectors; first += kParts) {
      std::array<Floats, Rows * kParts> sums;
      for_constants<Rows * kParts>([&](Index at) {
        sums[at] =
            step_.negated_zero_points[first + at % kParts] * sum_of_inputs(first_row + at / kParts, step);
      });
      for (Index column = 0; column < layout_.step_columns; ++column) {
        for_constants<Rows * kParts>([&](Index at) {
          const Index row = at % Rows;
          const Index part = at / Rows;
          sums[row * kParts + part] =
              multiply_add(panel_[column][first + part], broadcast(x[row * product_.pitch + column]),
                           sums[row * kParts + part]);
        });
      }
      for_constants<Rows * kParts>([&](Index at) {
        const Index row = first_row + at / kParts;
        step_.add_to(product_.totals + row * kTileRows, first + at % kParts, sums[at],
                     sum_of_inputs(row, step), has_minimums);
      });
    }
  }

  const TileProduct product_;
  const TileLayout& layout_;
  Index lines_per_step_ =
      ((layout_.row_words - layout_.planes[1].first_word) * 4 * kTileRows / kCacheLine + layout_.steps - 1) /
      layout_.steps;
  StepScales step_;
  std::array<TileFloats, kColumnPadding> panel_;
};

template <typename Work>
void with_multiplier(const TileProduct& product, const Work& work) {
  const WeightEncoding& encoding = product.layout.encoding;
  switch (encoding.float_codes ? 0 : encoding.bits) {
    case 4: work(TileMultiplier<4, false>(product)); break;
    case 5: work(TileMultiplier<5, false>(product)); break;
    case 6: work(TileMultiplier<6, false>(product)); break;
    case 8: work(TileMultiplier<8, false>(product)); break;
    default: work(TileMultiplier<8, true>(product));
  }
}

void multiply_tile(const TileProduct& product) {
  with_multiplier(product, [](auto&& multiplier) { multiplier.run(); });
}

void decode_tile(float* to, const TileLayout& layout, const std::uint32_t* tile, Index first_step,
                 Index end_step) {
  with_multiplier({layout, tile, nullptr, 0, 0, to},
                  [&](auto&& multiplier) { multiplier.decode(first_step, end_step); });
}

}  // namespace

void add_quantized_loops(VectorLoops& loops) {
  loops.multiply_tile = multiply_tile;
  loops.decode_tile = decode_tile;
}

}  // namespace tape::cpu::TAPE_SET
