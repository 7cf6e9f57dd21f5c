// The build defines TAPE_MATH as the function to define, TAPE_MATH_NAME as its instruction set and
// TAPE_MULTIPLY as its products. It also renames the Eigen namespace, so that the linker cannot mix the
// instruction sets.
#include "ops/cpu/tile_math.h"

#include <Eigen/Core>
#include <algorithm>
#include <unsupported/Eigen/SpecialFunctions>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "ops/definitions/scalar_math.h"

namespace tape::cpu {
namespace {

using scalar::Computed;
using Index = std::int64_t;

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
    const Eigen::Map<const Column<T>, Eigen::Aligned32> in(static_cast<const T*>(arguments[0]), padded);
    Eigen::Map<Column<T>, Eigen::Aligned32>(static_cast<T*>(out), padded) = Formula()(in);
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

/// Eigen's exponential stops falling near the smallest normal float, so low arguments are raised first.
void exp_tile(void* out, const void* const* arguments, Index count) {
  constexpr float kLow = -80;
  constexpr float kUnderflow = -104;
  constexpr float kRaise = 32;
  constexpr float kLower = 1.2664165549e-14F;  // exp(-kRaise)
  const auto* __restrict in = static_cast<const float*>(arguments[0]);
  auto* __restrict result = static_cast<float*>(out);
  const Index padded = (count + 7) / 8 * 8;
  for (Index lane = 0; lane < padded; ++lane) {
    result[lane] = in[lane] < kUnderflow ? 0 : in[lane] + (in[lane] < kLow ? kRaise : 0);
  }
  Eigen::Map<Column<float>, Eigen::Aligned32> raised(result, padded);
  raised = raised.exp();
  for (Index lane = 0; lane < count; ++lane) {
    result[lane] *= in[lane] < kUnderflow ? 0 : (in[lane] < kLow ? kLower : 1);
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
    case Opcode::Exp: return exp_tile;
    case Opcode::Sigmoid: return packet_map<float>([](const auto& x) { return (1 + (-x).exp()).inverse(); });
    case Opcode::Tanh: return packet_map<float>([](const auto& x) { return x.tanh(); });
    case Opcode::Sin: return packet_map<float>([](const auto& x) { return x.sin(); });
    case Opcode::Cos: return packet_map<float>([](const auto& x) { return x.cos(); });
    case Opcode::Log: return log_tile;
    case Opcode::Erf: return erf_tile;
    default: return nullptr;
  }
}

/// Neighbouring positions share a block of the stream, so the last block is kept.
void random_bits_tile(void* out, const void* const* arguments, Index count) {
  const auto* seeds = static_cast<const std::uint64_t*>(arguments[0]);
  const auto* positions = static_cast<const std::uint64_t*>(arguments[1]);
  std::array<std::uint32_t, 4> words{};
  for (Index lane = 0; lane < count; ++lane) {
    if (lane == 0 || seeds[lane] != seeds[lane - 1] || positions[lane] / 4 != positions[lane - 1] / 4) {
      words = philox_block(seeds[lane], positions[lane] / 4);
    }
    static_cast<std::uint32_t*>(out)[lane] = words[positions[lane] % 4];
  }
}

TileMath::Map function(Opcode opcode, DType type) {
  if (opcode == Opcode::RandomBits) {
    return random_bits_tile;
  }
  if (compute_type(type) == DType::F32 && packet_function(opcode) != nullptr) {
    return packet_function(opcode);
  }
  return visit_dtype(type, [&](auto stored) {
    return scalar::visit_function<Computed<decltype(stored)>, TileMath::Map>(
        opcode, [](auto apply) { return map_of<apply.value>(apply.value); });
  });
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
  return visit_dtype(to, [&](auto target) {
    return visit_dtype(from, [](auto source) {
      constexpr auto kCast = &cast_lane<decltype(target), Computed<decltype(source)>>;
      return map_of<kCast>(kCast);
    });
  });
}

template <typename Stored>
void load_lanes(void* to, const void* from, Index stride, Index count) {
  auto* __restrict lanes = static_cast<Lane<Computed<Stored>>*>(to);
  const auto* __restrict memory = static_cast<const Lane<Stored>*>(from);
  if (stride == 0) {
    std::fill_n(lanes, count, converted<Computed<Stored>>(*memory));
  } else if (stride == 1) {
    for (Index lane = 0; lane < count; ++lane) {
      lanes[lane] = converted<Computed<Stored>>(memory[lane]);
    }
  } else {
    for (Index lane = 0; lane < count; ++lane) {
      lanes[lane] = converted<Computed<Stored>>(memory[lane * stride]);
    }
  }
}

template <typename Stored>
void store_lanes(void* to, const void* from, Index stride, Index count) {
  auto* __restrict memory = static_cast<Lane<Stored>*>(to);
  const auto* __restrict lanes = static_cast<const Lane<Computed<Stored>>*>(from);
  if (stride == 1) {
    for (Index lane = 0; lane < count; ++lane) {
      memory[lane] = converted<Lane<Stored>>(lanes[lane]);
    }
  } else {
    for (Index lane = 0; lane < count; ++lane) {
      memory[lane * stride] = converted<Lane<Stored>>(lanes[lane]);
    }
  }
}

TileMath::Move load(DType type) {
  return visit_dtype(type, [](auto stored) -> TileMath::Move { return load_lanes<decltype(stored)>; });
}

TileMath::Move store(DType type) {
  return visit_dtype(type, [](auto stored) -> TileMath::Move { return store_lanes<decltype(stored)>; });
}

// ---------------------------------------------------------------------------------------- Reductions

template <typename T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <Opcode Combiner, typename T>
void reduce_along_rows(void* totals, const void* tile, Index rows, Index columns) {
  using Join = scalar::Function<Combiner>;
  constexpr Index kStrands = 16;
  for (Index row = 0; row < rows; ++row) {
    const T* lanes = static_cast<const T*>(tile) + row * columns;
    Total<T> total = static_cast<Total<T>*>(totals)[row];
    Index column = 0;
    if (columns >= 2 * kStrands) {
      std::array<T, kStrands> strands;
      std::copy_n(lanes, kStrands, strands.begin());
      for (column = kStrands; column + kStrands <= columns; column += kStrands) {
        for (Index strand = 0; strand < kStrands; ++strand) {
          strands[strand] = Join::apply(strands[strand], lanes[column + strand]);
        }
      }
      for (const T strand : strands) {
        total = Join::template apply<Total<T>>(total, strand);
      }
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

}  // namespace

const TileMath& TAPE_MATH() {
  static constexpr TileMath kMath = {
      TAPE_MATH_NAME, EIGEN_MAKESTRING(EIGEN_WORLD_VERSION.EIGEN_MAJOR_VERSION.EIGEN_MINOR_VERSION),
      function,       cast,
      load,           store,
      reduce,         TAPE_MULTIPLY};
  return kMath;
}

}  // namespace tape::cpu
