#include "ops/definitions/philox.h"

#include <cmath>
#include <numbers>

namespace tape {
namespace {

float unit_interval(std::uint32_t word) { return static_cast<float>(word) * kUniformStep + kUniformStep / 2; }

}  // namespace

float uniform_draw(std::uint64_t seed, std::uint64_t position) {
  return unit_interval(philox_word(seed, position));
}

float normal_draw(std::uint64_t seed, std::uint64_t position) {
  const std::array<std::uint32_t, 4> words = philox_block(seed, position / 4);
  const std::size_t pair = position & 2U;
  const float radius = std::sqrt(-2 * std::log(unit_interval(words[pair])));
  const float angle = 2 * std::numbers::pi_v<float> * unit_interval(words[pair + 1]);
  return radius * (position % 2 == 0 ? std::sin(angle) : std::cos(angle));
}

}  // namespace tape
