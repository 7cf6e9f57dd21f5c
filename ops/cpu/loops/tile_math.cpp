// The build renames the Eigen namespace in each copy, so that the linker cannot mix the instruction sets.
#include "ops/cpu/loops/tile_math.h"

#include <Eigen/Core>
#include <algorithm>
#include <unsupported/Eigen/SpecialFunctions>

#include "ops/cpu/loops/exponentials.h"
#include "ops/cpu/loops/glibc_vector_math.h"
#include "ops/cpu/loops/tile_lookups.h"
#include "ops/definitions/scalar_math.h"

namespace tape::cpu::TAPE_SET {
namespace {

using scalar::Computed;

template <typename T>
using Column = Eigen::Array<T, Eigen::Dynamic, 1>;

// ----------------------------------------------------------------------------------------- Functions

/// A bool is held as a byte, which compilers vectorise more readily.
template <typename T>
using Lane = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <auto Apply, typename Result, typename... Parameters>
[[gnu::noinline]] void map_lanes(Lane<Result>* __restrict out, Index count,
                                 const Lane<Parameters>* __restrict... in) {
  for (Index lane = 0; lane < count; ++lane) {
    out[lane] = Apply(in[lane]...);
  }
}

template <auto Apply, typename Result, typename... Parameters>
TileMath::Map map_of(Result (* /*signature*/)(Parameters...)) {
  return [](void* out, const void* const* arguments, Index count) {
    [&]<std::size_t... Place>(std::index_sequence<Place...>) {
      map_lanes<Apply, Result, Parameters...>(static_cast<Lane<Result>*>(out), count,
                                              static_cast<const Lane<Parameters>*>(arguments[Place])...);
    }
    (std::index_sequence_for<Parameters...>());
  };
}

/// The count is rounded up to whole packets, so that an element's result does not depend on its place.
template <typename T, typename Formula>
TileMath::Map packet_map(Formula /*formula*/) {
  return [](void* out, const void* const* arguments, Index count) {
    const Index padded = (count + 7) / 8 * 8;
    const Eigen::Map<const Column<T>> in(static_cast<const T*>(arguments[0]), padded);
    Eigen::Map<Column<T>>(static_cast<T*>(out), padded) = Formula()(in);
  };
}

/// Eigen's logarithm flushes subnormal arguments, so those tiles take the library's.
void log_tile(void* out, const void* const* arguments, Index count) {
  const auto* in = static_cast<const float*>(arguments[0]);
  packet_map<float>([](const auto& x) { return x.log(); })(out, arguments, count);
  for (Index lane = 0; lane < count; ++lane) {
    if (in[lane] < std::numeric_limits<float>::min()) {
      static_cast<float*>(out)[lane] = std::log(in[lane]);
    }
  }
}

/// Eigen's erf clamps its argument, which loses NaN.
void erf_tile(void* out, const void* const* arguments, Index count) {
  const auto* in = static_cast<const float*>(arguments[0]);
  auto* result = static_cast<float*>(out);
  packet_map<float>([](const auto& x) { return x.erf(); })(out, arguments, count);
  for (Index lane = 0; lane < count; ++lane) {
    result[lane] = std::isnan(in[lane]) ? in[lane] : result[lane];
  }
}

TileMath::Map packet_function(Opcode opcode) {
  switch (opcode) {
    case Opcode::Exp: return map_vectors<exp_of, 0>;
    case Opcode::Sigmoid: return map_vectors<sigmoid_of, 0>;
    case Opcode::Tanh: return packet_map<float>([](const auto& x) { return x.tanh(); });
    case Opcode::Sin: return packet_map<float>([](const auto& x) { return x.sin(); });
    case Opcode::Cos: return packet_map<float>([](const auto& x) { return x.cos(); });
    case Opcode::Log: return log_tile;
    case Opcode::Erf: return erf_tile;
    default: return nullptr;
  }
}

/// Where a lane comes from when one half of two vectors of Longs alternate.
template <int Half>
constexpr int zipped(int lane) {
  return Half * TAPE_LANES / 4 + lane / 2 + lane % 2 * TAPE_LANES / 2;
}

/// Consecutive positions of one stream share blocks, which are then computed side by side.
void random_bits_tile(void* out, const void* const* arguments, Index count) {
  const auto* seeds = static_cast<const std::uint64_t*>(arguments[0]);
  const auto* positions = static_cast<const std::uint64_t*>(arguments[1]);
  auto* const result = static_cast<std::uint32_t*>(out);
  const std::uint64_t seed = seeds[0];
  const std::uint64_t first = positions[0];
  std::uint64_t differences = first + count < first ? 1 : 0;
  for (Index lane = 0; lane < count; ++lane) {
    differences |= (seeds[lane] ^ seed) | (positions[lane] ^ (first + lane));
  }
  if (differences != 0) {
    std::transform(seeds, seeds + count, positions, result, philox_word);
    return;
  }
  std::array<std::uint32_t, kTileLanes + 2 * kLanes> words;
  Longs blocks = of_lanes<std::uint64_t, kLanes / 2>([&](Index lane) { return first / 4 + lane; });
  for (Index at = 0; at < static_cast<Index>(first % 4) + count; at += 2 * kLanes, blocks += kLanes / 2) {
    const auto [a, b, c, d] = philox_rounds(
        seed, blocks, [](Longs word, std::uint32_t factor) { return multiply_low_halves(word, factor); });
    const Longs front = (a & 0xffffffffU) | b << 32U;
    const Longs back = (c & 0xffffffffU) | d << 32U;
    store(words.data() + at, shuffle<zipped<0>>(front, back));
    store(words.data() + at + kLanes, shuffle<zipped<1>>(front, back));
  }
  std::copy_n(words.begin() + first % 4, count, result);
}

TileMath::Map function(Opcode opcode, DType type) {
  if (opcode == Opcode::RandomBits) {
    return random_bits_tile;
  }
  for (const TileMath::Map vectorised : {glibc_function(opcode), packet_function(opcode)}) {
    if (compute_type(type) == DType::F32 && vectorised != nullptr) {
      return vectorised;
    }
  }
  return visit_dtype(type, [&](auto stored) {
    return scalar::visit_function<Computed<decltype(stored)>, TileMath::Map>(
        opcode, [](auto apply) { return map_of<apply.value>(apply.value); });
  });
}

template <Opcode Comparison>
float select_lane(float a, float b, float c, float d) {
  return scalar::Function<Comparison>::apply(a, b) ? c : d;
}

TileMath::Map select(Opcode comparison) {
  constexpr auto kSignature = select_lane<Opcode::Less>;
  switch (comparison) {
    case Opcode::Less: return map_of<select_lane<Opcode::Less>>(kSignature);
    case Opcode::LessEqual: return map_of<select_lane<Opcode::LessEqual>>(kSignature);
    case Opcode::Equal: return map_of<select_lane<Opcode::Equal>>(kSignature);
    default: return nullptr;
  }
}

// --------------------------------------------------------------------------------------- Conversions

template <typename To, typename From>
To converted(From value) {
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Half>) {
    return _cvtsh_ss(value.bits);
  } else if constexpr (std::is_same_v<To, Half>) {
    return std::bit_cast<Half>(static_cast<std::uint16_t>(_cvtss_sh(static_cast<float>(value), 0)));
  }
#endif
  return convert<To>(value);
}

template <typename To, typename From>
Computed<To> cast_lane(From value) {
  return converted<Computed<To>>(converted<To>(value));
}

TileMath::Map cast(DType to, DType from) {
#ifdef __F16C__
  if (to == DType::F16 && compute_type(from) == DType::F32) {
    return map_vectors<[](Floats values) { return _mm256_cvtph_ps(_mm256_cvtps_ph(values, 0)); }, 0>;
  }
#endif
  return visit_dtype(to, [&](auto target) {
    return visit_dtype(from, [](auto source) {
      constexpr auto kCast = &cast_lane<decltype(target), Computed<decltype(source)>>;
      return map_of<kCast>(kCast);
    });
  });
}

/// Where the values of a patch lie on one side of a move.
struct Strides {
  Index value;
  Index line;
};

template <typename To, typename From>
void move_line(To* __restrict to, Index to_stride, const From* __restrict from, Index from_stride,
               Index count) {
  for (Index at = 0; at < count; ++at) {
    to[at * to_stride] = converted<To>(from[at * from_stride]);
  }
}

template <typename To, typename From>
[[gnu::always_inline]] inline void move_run(To* __restrict to, const From* __restrict from, Index count) {
  Index at = 0;
  if constexpr (std::is_same_v<To, float> && std::is_same_v<From, Half>) {
    for (; at + kLanes <= count; at += kLanes) {
      store(to + at, load_floats(from + at));
    }
  }
#ifdef __F16C__
  if constexpr (std::is_same_v<To, Half>) {
    for (; at + kLanes <= count; at += kLanes) {
      store(&to[at].bits, _mm256_cvtps_ph(load(from + at), 0));
    }
  }
#endif
  for (; at < count; ++at) {
    to[at] = converted<To>(from[at]);
  }
}

/// Copies `lines` runs of 32-bit values into the columns of `to`.
void transpose(float* to, Index to_pitch, const float* from, Index from_pitch, Index lines, Index length) {
  Index line = 0;
  const Index whole = length - length % 4;
  for (; line + kLanes <= lines; line += kLanes) {
    for (Index at = 0; at < whole; at += 4) {
      const std::array<Floats, 4> columns = load_transposed(from + line * from_pitch + at, from_pitch * 4);
      for (Index each = 0; each < 4; ++each) {
        store(to + (at + each) * to_pitch + line, columns[each]);
      }
    }
  }
  for (Index rest = whole < length ? 0 : line; rest < lines; ++rest) {
    const Index first = rest < line ? whole : 0;
    move_line(to + first * to_pitch + rest, to_pitch, from + rest * from_pitch + first, 1, length - first);
  }
}

template <typename To, typename From>
[[gnu::noinline]] void move_patch(To* to, Strides out, const From* from, Strides in, Index count,
                                  Index lines) {
  if (out.value == 1 && in.value == 1) {
    if constexpr (std::is_same_v<To, float> && std::is_same_v<From, float>) {
      return copy_lines(to, out.line, from, in.line, count, lines);
    }
    for (Index line = 0; line < lines; ++line) {
      move_run(to + line * out.line, from + line * in.line, count);
    }
    return;
  }
  if (out.value == 1 && in.value == 0) {
    for (Index line = 0; line < lines; ++line) {
      std::fill_n(to + line * out.line, count, converted<To>(from[line * in.line]));
    }
    return;
  }
  if constexpr (std::is_same_v<To, float> && std::is_same_v<From, float>) {
    if (out.value == 1 && in.line == 1 && lines >= 4) {
      return transpose(to, out.line, from, in.value, count, lines);
    }
    if (in.value == 1 && out.line == 1 && lines >= 4) {
      return transpose(to, out.value, from, in.line, lines, count);
    }
  }
  // The inner loop follows memory, if either side has its lines side by side.
  if ((in.line == 1 || out.line == 1) && lines >= std::min<Index>(count, 8)) {
    std::swap(out.value, out.line);
    std::swap(in.value, in.line);
    std::swap(count, lines);
  }
  for (Index line = 0; line < lines; ++line) {
    move_line(to + line * out.line, out.value, from + line * in.line, in.value, count);
  }
}

template <typename Stored>
void load_lanes(void* to, const void* from, const Patch& patch) {
  move_patch(static_cast<Computed<Stored>*>(to), {1, patch.lane_pitch},
             static_cast<const Lane<Stored>*>(from), {patch.stride, patch.line_stride}, patch.count,
             patch.lines);
}

template <typename Stored>
void store_lanes(void* to, const void* from, const Patch& patch) {
  move_patch(static_cast<Lane<Stored>*>(to), {patch.stride, patch.line_stride},
             static_cast<const Lane<Computed<Stored>>*>(from), {1, patch.lane_pitch}, patch.count,
             patch.lines);
}

TileMath::Move loader(DType type) {
  return visit_dtype(type, [](auto stored) -> TileMath::Move { return load_lanes<decltype(stored)>; });
}

TileMath::Move storer(DType type) {
  return visit_dtype(type, [](auto stored) -> TileMath::Move { return store_lanes<decltype(stored)>; });
}

template <typename Stored>
void gather_lanes(void* to, const void* from, const Index* offsets, Index count) {
  using Held = Lane<Computed<Stored>>;
  for (Index lane = 0; lane < count; ++lane) {
    static_cast<Held*>(to)[lane] =
        offsets[lane] < 0
            ? Held()
            : converted<Computed<Stored>>(static_cast<const Lane<Stored>*>(from)[offsets[lane]]);
  }
}

template <typename Stored>
void scatter_lanes(void* to, const void* from, const Index* offsets, Index count) {
  for (Index lane = 0; lane < count; ++lane) {
    if (offsets[lane] >= 0) {
      static_cast<Lane<Stored>*>(to)[offsets[lane]] =
          converted<Lane<Stored>>(static_cast<const Lane<Computed<Stored>>*>(from)[lane]);
    }
  }
}

TileMath::MoveAt gatherer(DType type) {
  return visit_dtype(type, [](auto stored) -> TileMath::MoveAt { return gather_lanes<decltype(stored)>; });
}

TileMath::MoveAt scatterer(DType type) {
  return visit_dtype(type, [](auto stored) -> TileMath::MoveAt { return scatter_lanes<decltype(stored)>; });
}

// ---------------------------------------------------------------------------------------- Reductions

template <typename T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <Opcode Combiner, typename T>
void reduce_along_rows(void* totals, const void* tile, Index rows, Index columns) {
  using Join = scalar::Function<Combiner>;
  constexpr Index kStrands = 32;
  for (Index row = 0; row < rows; ++row) {
    const T* lanes = static_cast<const T*>(tile) + row * columns;
    Total<T> total = static_cast<Total<T>*>(totals)[row];
    Index column = 0;
    if (columns >= kStrands) {
      std::array<T, kStrands> strands;
      std::copy_n(lanes, kStrands, strands.begin());
      for (column = kStrands; column + kStrands <= columns; column += kStrands) {
        for (Index strand = 0; strand < kStrands; ++strand) {
          strands[strand] = Join::apply(strands[strand], lanes[column + strand]);
        }
      }
#pragma GCC unroll 8
      for (Index half = kStrands / 2; half > 0; half /= 2) {
        for (Index strand = 0; strand < half; ++strand) {
          strands[strand] = Join::apply(strands[strand], strands[half + strand]);
        }
      }
      total = Join::template apply<Total<T>>(total, strands[0]);
    }
    for (; column < columns; ++column) {
      total = Join::template apply<Total<T>>(total, lanes[column]);
    }
    static_cast<Total<T>*>(totals)[row] = total;
  }
}

template <Opcode Combiner, typename T>
void reduce_across_rows(void* totals, const void* tile, Index rows, Index columns) {
  auto* __restrict total = static_cast<Total<T>*>(totals);
  for (Index column = 0; column < columns; ++column) {
    const T* __restrict lanes = static_cast<const T*>(tile) + column * rows;
    for (Index row = 0; row < rows; ++row) {
      total[row] = scalar::Function<Combiner>::template apply<Total<T>>(total[row], lanes[row]);
    }
  }
}

template <Opcode Combiner>
TileMath::Reduce reduce_with(DType type, bool across_rows) {
  return visit_dtype(type, [&](auto stored) -> TileMath::Reduce {
    using T = Lane<Computed<decltype(stored)>>;
    return across_rows ? reduce_across_rows<Combiner, T> : reduce_along_rows<Combiner, T>;
  });
}

TileMath::Reduce reduce(Opcode reduction, DType type, bool across_rows) {
  switch (reduction) {
    case Opcode::ReduceSum: return reduce_with<Opcode::Add>(type, across_rows);
    case Opcode::ReduceProduct: return reduce_with<Opcode::Multiply>(type, across_rows);
    case Opcode::ReduceMaximum: return reduce_with<Opcode::Maximum>(type, across_rows);
    default: return reduce_with<Opcode::Minimum>(type, across_rows);
  }
}

// ------------------------------------------------------------------------------------------- Product

template <typename T>
void plain_product(void* sums, const void* left, const void* right, Index rows, Index columns, Index depth) {
  using Line = Eigen::Array<T, kPlainColumns, 1>;
  for (Index column = 0; column < columns; column += kPlainColumns) {
    for (Index row = 0; row < rows; row += kPlainRows) {
      std::array<Line, kPlainRows> totals;
      totals.fill(Line::Zero());
      for (Index step = 0; step < depth; ++step) {
        const Line weights = Line::Map(static_cast<const T*>(right) + step * kPlainBlock + column);
        for (Index line = 0; line < kPlainRows; ++line) {
          totals[line] += static_cast<const T*>(left)[(row + line) * kPlainBlock + step] * weights;
        }
      }
      for (Index line = 0; line < kPlainRows; ++line) {
        Line::Map(static_cast<T*>(sums) + (row + line) * kPlainBlock + column) += totals[line];
      }
    }
  }
}

PlainProduct product(DType type) { return type == DType::F64 ? plain_product<double> : plain_product<float>; }

}  // namespace

const TileMath& tile_math() {
  static constexpr TileMath kMath = {
      EIGEN_MAKESTRING(EIGEN_WORLD_VERSION.EIGEN_MAJOR_VERSION.EIGEN_MINOR_VERSION),
      function,
      select,
      cast,
      loader,
      storer,
      gatherer,
      scatterer,
      write_offsets,
      advance_offsets,
      check_indices,
      reduce,
      product};
  return kMath;
}

}  // namespace tape::cpu::TAPE_SET
