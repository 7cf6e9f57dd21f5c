#include "base/dtype.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace tape {

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeTraits, name, &DTypeTraits::name);
  return found == kDTypeTraits.end() ? std::nullopt
                                     : std::optional(static_cast<DType>(found - kDTypeTraits.begin()));
}

Half::Half(float value) {
  const auto wide = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = wide & 0x7fffffffU;
  std::uint32_t narrow = 0;
  if (magnitude > 0x7f800000U) {
    narrow = 0x7e00U;
  } else if (magnitude >= std::bit_cast<std::uint32_t>(65520.0F)) {
    narrow = 0x7c00U;
  } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
    // Floats in [0.5, 1) are spaced as subnormal halves are, so the addition does the rounding.
    narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ffU;
  } else {
    narrow = (magnitude - (112U << 23U) + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
  }
  bits = static_cast<std::uint16_t>(narrow | ((wide >> 16U) & 0x8000U));
}

Half::operator float() const {
  const std::uint32_t magnitude = bits & 0x7fffU;
  std::uint32_t wide = (magnitude << 13U) + (112U << 23U);
  if (magnitude >= 0x7c00U) {
    wide |= 0x7f800000U;
  } else if (magnitude < 0x400U) {
    wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(wide | ((bits & 0x8000U) << 16U));
}

template <unsigned Fraction>
Float8<Fraction>::Float8(float value) {
  constexpr std::uint32_t kDropped = 23 - Fraction;
  constexpr std::uint32_t kRebiasing = (128U - (1U << (6 - Fraction))) << 23U;
  constexpr std::uint32_t kOverflow = Fraction == 3 ? 0x7fU : 0x7cU;
  const auto wide = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = wide & 0x7fffffffU;
  std::uint32_t narrow = 0x7fU;
  if (magnitude < kRebiasing + (1U << 23U)) {
    // As for Half, an addition does the rounding.
    const auto spacer = std::bit_cast<float>(kRebiasing + ((kDropped + 1) << 23U));
    narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + spacer) & 0x7fU;
  } else if (magnitude <= 0x7f800000U) {
    const std::uint32_t half = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1U);
    narrow = std::min((magnitude - kRebiasing + half) >> kDropped, kOverflow);
  }
  bits = static_cast<std::uint8_t>(narrow | ((wide >> 24U) & 0x80U));
}

/// Both formats are the top of a Half: E5M2 as it is, and E4M3 with an exponent that is 8 too low.
template <unsigned Fraction>
Float8<Fraction>::operator float() const {
  const unsigned magnitude = bits & 0x7fU;
  const unsigned half = magnitude == 0x7fU ? 0x7e00U : magnitude << (10 - Fraction);
  return static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(half | (bits & 0x80U) << 8U))) *
         (Fraction == 3 ? 256.0F : 1.0F);
}

template struct Float8<3>;
template struct Float8<2>;

Scalar Scalar::bitcast(DType to) const {
  std::array<std::byte, 8> bytes{};
  store(bytes.data());
  return load(to, bytes.data());
}

Scalar Scalar::cast(DType to) const {
  if (is_float(type)) {
    return of(to, as<double>());
  }
  return type == DType::U64 ? of(to, bits) : of(to, as<std::int64_t>());
}

Scalar Scalar::load(DType type, const std::byte* from) {
  if (type == DType::Bool) {
    return of(type, *from != std::byte{0});
  }
  return visit_dtype(type, [&](auto stored) {
    std::memcpy(static_cast<void*>(&stored), from, sizeof stored);
    return of(type, stored);
  });
}

void Scalar::store(std::byte* to) const {
  visit_dtype(type, [&](auto stored) {
    stored = as<decltype(stored)>();
    std::memcpy(to, &stored, sizeof stored);
  });
}

std::string to_string(Scalar value) {
  if (value.type == DType::Bool) {
    return value.bits != 0 ? "true" : "false";
  }
  if (value.type == DType::F64) {
    return fmt::format("{}", value.as<double>());
  }
  if (is_float(value.type)) {
    return fmt::format("{}", value.as<float>());
  }
  return value.type == DType::U64 ? fmt::format("{}", value.bits)
                                  : fmt::format("{}", value.as<std::int64_t>());
}

}  // namespace tape
