// Attention's work on one row of scores. A key always has the same lane, and hidden keys add exact zeros, so
// a query's result does not depend on how many keys its neighbours see.
#include <cmath>

#include "ops/cpu/loops/exponentials.h"
#include "ops/cpu/loops/vector_parts.h"
#include "ops/definitions/composites/layers/attention.h"

namespace tape::cpu::TAPE_SET {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

Ints lane_numbers() {
  return of_lanes<std::int32_t>([](Index lane) { return static_cast<std::int32_t>(lane); });
}

template <typename Join>
float across_lanes(Floats values, const Join& join) {
  std::array<float, kLanes> lanes;
  store(lanes.data(), values);
#pragma GCC unroll 4
  for (Index width = kLanes / 2; width > 0; width /= 2) {
    for (Index lane = 0; lane < width; ++lane) {
      lanes[lane] = join(lanes[lane], lanes[lane + width]);
    }
  }
  return lanes[0];
}

float exponentiate(const ScoreRow& row, RunningSoftmax& softmax) {
  float* const scores = row.scores;
  const Index begin = row.begin - row.begin % kLanes;
  const Index end = row.begin < row.end ? (row.end + kLanes - 1) / kLanes * kLanes : begin;
  Floats tops = broadcast(softmax.top);
  for (Index key = begin; key < end; key += kLanes) {
    Floats score = load(scores + key) * row.scale;
    score = row.bias != nullptr ? score + load(row.bias + key) : score;
    if (key < row.begin || key + kLanes > row.end) {
      const Ints keys = lane_numbers() + static_cast<std::int32_t>(key);
      const Ints seen =
          (keys >= static_cast<std::int32_t>(row.begin)) & (keys < static_cast<std::int32_t>(row.end));
      score = seen != 0 ? score : broadcast(kHidden);
    }
    store(scores + key, score);
    tops = score > tops ? score : tops;
  }
  const float top = across_lanes(tops, [](float a, float b) { return std::max(a, b); });
  const float shift = top == kHidden ? 0 : top;
  Floats totals = {};
  for (Index key = begin; key < end; key += kLanes) {
    const Floats weight = exp_of_nonpositive(load(scores + key) - shift);
    store(scores + key, weight);
    totals += weight;
  }
  std::fill(scores, scores + std::min(begin, row.count), 0.0F);
  std::fill(scores + std::min(end, row.count), scores + row.count, 0.0F);
  const float factor = top == softmax.top ? 1 : exp_of_nonpositive(broadcast(softmax.top - shift))[0];
  softmax = {top, softmax.total * factor + across_lanes(totals, std::plus())};
  return factor;
}

void scale_values(float* values, Index count, float factor) {
  for (Index at = 0; at < count; ++at) {
    values[at] *= factor;
  }
}

void drop(float* shares, Index first, Index count, std::uint32_t noise, std::uint32_t below, float factor) {
  for (Index key = 0; key < count; ++key) {
    std::uint32_t bits = noise + static_cast<std::uint32_t>(first + key) * DropoutHash::kStep;
    for (const auto& [shift, multiplier] : DropoutHash::kRounds) {
      bits = (bits ^ (bits >> shift)) * multiplier;
    }
    shares[key] = bits < below ? 0 : shares[key] * factor;
  }
}

void softmax_gradient(float* shares, float* gradient, Index count, float total, float scale) {
  const Index padded = (count + kLanes - 1) / kLanes * kLanes;
  std::fill(shares + count, shares + padded, 0.0F);
  std::fill(gradient + count, gradient + padded, 0.0F);
  const float inverse = 1 / total;
  Floats sums = {};
  for (Index key = 0; key < padded; key += kLanes) {
    const Floats share = load(shares + key) * inverse;
    store(shares + key, share);
    sums = multiply_add(share, load(gradient + key), sums);
  }
  const float mean = across_lanes(sums, std::plus());
  for (Index key = 0; key < padded; key += kLanes) {
    store(gradient + key, load(shares + key) * (load(gradient + key) - mean) * scale);
  }
}

}  // namespace

void add_softmax_loops(VectorLoops& loops) {
  loops.exponentiate = exponentiate;
  loops.scale = scale_values;
  loops.drop = drop;
  loops.softmax_gradient = softmax_gradient;
}

}  // namespace tape::cpu::TAPE_SET
