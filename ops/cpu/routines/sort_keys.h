// Unsigned keys that compare as their elements sort.
#pragma once

#include "base/dtype.h"

namespace tape::cpu {

template <typename Bits>
class SortKeys {
 public:
  SortKeys(DType type, bool descending)
      : is_float_(is_float(type)),
        infinity_(is_float_ ? kSign - static_cast<Bits>(1 / epsilon_of(type)) : 0),
        flipped_((descending ? kAll : 0) ^ (traits_of(type).kind == DTypeKind::Signed ? kSign : 0)) {}

  /// Every NaN has the largest key, and both zeros have one key.
  Bits of(Bits bits) const {
    if (is_float_) {
      const Bits magnitude = bits & (kSign - 1);
      // All ones if negative. The sign is too random to branch on.
      const auto negative = static_cast<Bits>(0 - (bits >> (8 * sizeof bits - 1)));
      bits = magnitude > infinity_ ? kAll : static_cast<Bits>(kSign + ((magnitude ^ negative) - negative));
    }
    return bits ^ flipped_;
  }

 private:
  static constexpr Bits kAll = std::numeric_limits<Bits>::max();
  static constexpr Bits kSign = kAll / 2 + 1;

  bool is_float_;
  Bits infinity_;
  Bits flipped_;
};

/// Calls `visitor` with an unsigned integer of the type's size.
template <typename Visitor>
auto visit_bits(DType type, const Visitor& visitor) {
  switch (bytes_of(type)) {
    case 1: return visitor(std::uint8_t{});
    case 2: return visitor(std::uint16_t{});
    case 4: return visitor(std::uint32_t{});
    default: return visitor(std::uint64_t{});
  }
}

}  // namespace tape::cpu
