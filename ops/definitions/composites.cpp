#include "ops/definitions/composites.h"

#include <algorithm>

namespace tape {

ConvolutionSettings ConvolutionSettings::of(std::span<const std::int64_t> numbers) {
  constexpr std::array<std::int64_t, 7> kLeast = {1, 1, 0, 0, 1, 1, 1};
  constexpr std::int64_t kMost = 1 << 24;
  if (!std::ranges::equal(numbers, kLeast, [](std::int64_t number, std::int64_t least) {
        return number >= least && number <= kMost;
      })) {
    fail(ErrorCode::BadInput,
         "strides, dilations and groups must be from 1 to {}, and paddings from 0; found [{}]", kMost,
         join(numbers));
  }
  return {{numbers[0], numbers[1]}, {numbers[2], numbers[3]}, {numbers[4], numbers[5]}, numbers[6]};
}

Sizes ConvolutionSettings::result_shape(const Sizes& images, const Sizes& weights) const {
  if (images.size() != 4 || weights.size() != 4) {
    fail(ErrorCode::BadInput, "a convolution needs four axes, not {} and {}", to_string(images),
         to_string(weights));
  }
  if (images[3] != weights[3] * groups || !exact_quotient(weights[0], groups)) {
    fail(ErrorCode::BadInput,
         "the input has {} channels, and the weight takes {} in each of {} groups to give {}",
         to_string(images[3]), to_string(weights[3]), groups, to_string(weights[0]));
  }
  const auto along = [&](std::size_t axis) {
    return floor_divide(images[axis + 1] + 2 * paddings[axis] - (weights[axis + 1] - 1) * dilations[axis] - 1,
                        strides[axis]) +
           1;
  };
  return {images[0], along(0), along(1), weights[0]};
}

AttentionSettings AttentionSettings::of(std::span<const std::int64_t> numbers) {
  if (numbers.size() != 3) {
    fail(ErrorCode::BadInput, "attention takes three flags");
  }
  AttentionSettings settings{numbers[0] != 0};
  if (numbers[1] != 0) {
    settings.bias = settings.inputs++;
  }
  if (numbers[2] != 0) {
    settings.lengths = settings.inputs++;
  }
  return settings;
}

void check_attention_shapes(const Sizes& queries, const Sizes& keys, const Sizes& values) {
  if (queries.size() != 4 || keys.size() != 4 || values.size() != 4 ||
      keys != Sizes{queries[0], values[1], values[2], queries[3]} || values[0] != queries[0] ||
      !exact_quotient(queries[2], keys[2])) {
    fail(ErrorCode::BadInput,
         "as [batch, positions, heads, size], the queries {}, keys {} and values {} do not agree",
         to_string(queries), to_string(keys), to_string(values));
  }
}

}  // namespace tape
