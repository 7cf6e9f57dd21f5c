// cuRAND's Philox4x32-10 stream, in the order in which its host API fills an array, and its draws.
#pragma once

#include <array>
#include <cstdint>

namespace tape {

/// Words 4 * block to 4 * block + 3 of the stream. cuRAND deals blocks out to 65,536 subsequences in turn.
inline std::array<std::uint32_t, 4> philox_block(std::uint64_t seed, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32U); };
  std::array<std::uint32_t, 4> words = {low(block >> 16U), high(block >> 16U), low(block & 0xffffU), 0};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * words[0];
    const std::uint64_t second = std::uint64_t{0xcd9e8d57} * words[2];
    words = {high(second) ^ words[1] ^ (low(seed) + round * 0x9e3779b9U), low(second),
             high(first) ^ words[3] ^ (high(seed) + round * 0xbb67ae85U), low(first)};
  }
  return words;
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
