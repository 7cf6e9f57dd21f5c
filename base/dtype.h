// Element types, and single values of them with the conversion rules that every back end follows.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace tape {

using Bytes = std::int64_t;

enum class DType : std::uint8_t {
  F64,
  F32,
  F16,
  BF16,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  Bool,
  F8E4M3,
  F8E5M2
};

enum class DTypeKind : std::uint8_t { Float, Signed, Unsigned, Bool };

struct DTypeTraits {
  std::string_view name;
  DTypeKind kind;
  Bytes bytes;
  /// The type in which its values are computed.
  DType compute;
  /// For a float, the distance from 1 to the next value.
  double epsilon = 0;
};

/// By DType.
inline constexpr auto kDTypeTraits = std::to_array<DTypeTraits>({
    {"f64", DTypeKind::Float, 8, DType::F64, 0x1p-52},
    {"f32", DTypeKind::Float, 4, DType::F32, 0x1p-23},
    {"f16", DTypeKind::Float, 2, DType::F32, 0x1p-10},
    {"bf16", DTypeKind::Float, 2, DType::F32, 0x1p-7},
    {"i8", DTypeKind::Signed, 1, DType::I8},
    {"i16", DTypeKind::Signed, 2, DType::I16},
    {"i32", DTypeKind::Signed, 4, DType::I32},
    {"i64", DTypeKind::Signed, 8, DType::I64},
    {"u8", DTypeKind::Unsigned, 1, DType::U8},
    {"u16", DTypeKind::Unsigned, 2, DType::U16},
    {"u32", DTypeKind::Unsigned, 4, DType::U32},
    {"u64", DTypeKind::Unsigned, 8, DType::U64},
    {"bool", DTypeKind::Bool, 1, DType::Bool},
    {"f8e4m3", DTypeKind::Float, 1, DType::F32, 0x1p-3},
    {"f8e5m2", DTypeKind::Float, 1, DType::F32, 0x1p-2},
});
inline constexpr int kDTypeCount = static_cast<int>(kDTypeTraits.size());

constexpr const DTypeTraits& traits_of(DType type) { return kDTypeTraits.at(static_cast<std::size_t>(type)); }
std::optional<DType> dtype_named(std::string_view name);

constexpr std::string_view name_of(DType type) { return traits_of(type).name; }
constexpr Bytes bytes_of(DType type) { return traits_of(type).bytes; }
constexpr DType compute_type(DType type) { return traits_of(type).compute; }
constexpr double epsilon_of(DType type) { return traits_of(type).epsilon; }

constexpr bool is_float(DType type) { return traits_of(type).kind == DTypeKind::Float; }
constexpr bool is_narrow_float(DType type) { return is_float(type) && compute_type(type) != type; }
constexpr bool is_float8(DType type) { return is_float(type) && bytes_of(type) == 1; }
constexpr bool is_signed_integer(DType type) { return traits_of(type).kind == DTypeKind::Signed; }
constexpr bool is_unsigned_integer(DType type) { return traits_of(type).kind == DTypeKind::Unsigned; }
constexpr bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }

/// The unsigned integer of the same size.
constexpr DType bits_type(DType type) {
  const Bytes bytes = bytes_of(type);
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::U16 : bytes == 4 ? DType::U32 : DType::U64;
}

/// Storage for the narrow floats. Narrowing rounds to nearest, with ties to even.
struct Half {
  std::uint16_t bits = 0;

  Half() = default;
  explicit Half(float value);
  explicit operator float() const;
};

struct BFloat {
  std::uint16_t bits = 0;

  BFloat() = default;
  explicit BFloat(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fffU : (wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U);
  }
  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U); }
};

/// The OCP formats, with this many bits of fraction. What overflows becomes infinity in E5M2, and NaN in
/// E4M3, which has no infinity.
template <unsigned Fraction>
struct Float8 {
  std::uint8_t bits = 0;

  Float8() = default;
  explicit Float8(float value);
  explicit operator float() const;
};
using Float8E4M3 = Float8<3>;
using Float8E5M2 = Float8<2>;

/// Calls `visitor` with a value of the C++ type that stores `type`.
template <typename Visitor>
decltype(auto) visit_dtype(DType type, Visitor&& visitor) {
  switch (type) {
    case DType::F64: return visitor(double{});
    case DType::F32: return visitor(float{});
    case DType::F16: return visitor(Half{});
    case DType::BF16: return visitor(BFloat{});
    case DType::I8: return visitor(std::int8_t{});
    case DType::I16: return visitor(std::int16_t{});
    case DType::I32: return visitor(std::int32_t{});
    case DType::I64: return visitor(std::int64_t{});
    case DType::U8: return visitor(std::uint8_t{});
    case DType::U16: return visitor(std::uint16_t{});
    case DType::U32: return visitor(std::uint32_t{});
    case DType::U64: return visitor(std::uint64_t{});
    case DType::F8E4M3: return visitor(Float8E4M3{});
    case DType::F8E5M2: return visitor(Float8E5M2{});
    case DType::Bool: break;
  }
  return visitor(bool{});
}

/// The Cast instruction: floats truncate and saturate to integers, with NaN as 0; integers wrap.
template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) {
      return Limits::max();
    }
    if (value > static_cast<From>(Limits::min())) {
      return static_cast<To>(value);
    }
    return value < 0 ? Limits::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

/// One value. `bits` holds an f64 for a float type, and a 64-bit integer for any other.
struct Scalar {
  DType type = DType::F32;
  std::uint64_t bits = 0;

  /// `value` cast to `type`.
  template <typename Number>
  static Scalar of(DType type, Number value) {
    return visit_dtype(type, [&](auto stored) {
      stored = convert<decltype(stored)>(value);
      return Scalar{type, is_float(type) ? std::bit_cast<std::uint64_t>(convert<double>(stored))
                                         : convert<std::uint64_t>(stored)};
    });
  }

  template <typename Number>
  Number as() const {
    if (is_float(type)) {
      return convert<Number>(std::bit_cast<double>(bits));
    }
    return type == DType::U64 ? convert<Number>(bits) : convert<Number>(static_cast<std::int64_t>(bits));
  }

  Scalar cast(DType to) const;
  /// The same bytes as another type of that size.
  Scalar bitcast(DType to) const;
  static Scalar load(DType type, const std::byte* from);
  void store(std::byte* to) const;

  auto operator<=>(const Scalar&) const = default;
};

/// The shortest text that reads back as the same value, in any locale.
std::string to_string(Scalar value);

}  // namespace tape
