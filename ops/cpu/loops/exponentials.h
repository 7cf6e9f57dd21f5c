// exp(x) as 2^n * exp(r) with |r| <= ln(2) / 2, and the sigmoid from it. Unlike Eigen's, these form no power
// of a tiny x, which would be subnormal and make some processors a hundred times slower.
#pragma once

#include <numbers>

#include "ops/cpu/loops/vectors.h"

namespace tape::cpu::TAPE_SET {

/// a * b + c, rounded once if the processor can do that quickly.
[[gnu::always_inline]] inline Floats horner_step(Floats a, Floats b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return multiply_add(a, b, broadcast(c));
#else
  return a * b + c;
#endif
}

struct Exponential {
  /// Adding this rounds to an integer, and leaves that in the lowest bits.
  static constexpr float kRounder = 0x1.8p23F;

  Floats of_remainder;
  Ints n;

  [[gnu::always_inline]] explicit Exponential(Floats x) {
    // The product of n and this part of ln(2) is exact.
    constexpr float kHigh = 0x1.62e4p-1F;
    const Floats rounded = horner_step(x, broadcast(std::numbers::log2e_v<float>), kRounder);
    const Floats whole = rounded - kRounder;
    const Floats r = (x - whole * kHigh) - whole * static_cast<float>(std::numbers::ln2 - kHigh);
    of_remainder = broadcast(1.0F / 5040);
#pragma GCC unroll 8
    for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
      of_remainder = horner_step(of_remainder, r, 1 / factorial);
    }
    n = Ints(Words(rounded) - Words(broadcast(kRounder)));
  }
};

[[gnu::always_inline]] inline Floats power_of_two(Ints n) { return Floats((Words(n) + 127) << 23); }

/// For x <= 0 or NaN. Results that would be subnormal are 0.
[[gnu::always_inline]] inline Floats exp_of_nonpositive(Floats x) {
  const Exponential parts(x);
  return x < -87 ? Floats{} : parts.of_remainder * power_of_two(parts.n);
}

/// Two factors of 2^n reach both the subnormal results and infinity.
[[gnu::always_inline]] inline Floats exp_of(Floats x) {
  const Ints vanishes = x < -104;
  const Exponential parts(vanishes != 0 ? Floats{} : x > 89 ? broadcast(89.0F) : x);
  const Ints half = parts.n >> 1;
  return vanishes != 0 ? Floats{} : parts.of_remainder * power_of_two(half) * power_of_two(parts.n - half);
}

[[gnu::always_inline]] inline Floats sigmoid_of(Floats x) {
  const Floats small = exp_of_nonpositive(Floats(Words(x) | 0x80000000U));
  return (x < 0 ? small : broadcast(1.0F)) / (1 + small);
}

}  // namespace tape::cpu::TAPE_SET
