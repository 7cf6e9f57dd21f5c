// cuRAND's Philox4x32-10 stream, in the order in which its host API fills an array, and its draws.
#pragma once

#include <array>
#include <cstdint>

namespace tape {

/// Words 4 * block to 4 * block + 3 of the stream. cuRAND deals blocks out to 65,536 subsequences in turn.
///
/// Wide is a 64-bit integer or a vector of them, and only the low halves of the results count. `multiply`
/// gives the whole product of a low half and a factor.
template <typename Wide, typename Multiply>
std::array<Wide, 4> philox_rounds(std::uint64_t seed, Wide block, const Multiply& multiply) {
  std::array<Wide, 4> words = {block >> 16U, block >> 48U, block & 0xffffU, Wide{}};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const Wide first = multiply(words[0], 0xd2511f53U);
    const Wide second = multiply(words[2], 0xcd9e8d57U);
    words = {(second >> 32U) ^ words[1] ^ (seed + round * 0x9e3779b9U), second,
             (first >> 32U) ^ words[3] ^ ((seed >> 32U) + round * 0xbb67ae85U), first};
  }
  return words;
}

inline std::array<std::uint32_t, 4> philox_block(std::uint64_t seed, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto [a, b, c, d] = philox_rounds(
      seed, block, [&](std::uint64_t word, std::uint64_t factor) { return low(word) * factor; });
  return {low(a), low(b), low(c), low(d)};
}

inline std::uint32_t philox_word(std::uint64_t seed, std::uint64_t position) {
  return philox_block(seed, position / 4)[position % 4];
}

/// A uniform draw is word * kUniformStep + kUniformStep / 2 in f32, which lies in (0, 1].
inline constexpr float kUniformStep = 0x1p-32F;

float uniform_draw(std::uint64_t seed, std::uint64_t position);

/// Box and Muller's transform of words 2j and 2j + 1: the even position takes the sine.
float normal_draw(std::uint64_t seed, std::uint64_t position);

}  // namespace tape
