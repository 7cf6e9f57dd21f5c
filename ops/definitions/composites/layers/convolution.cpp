#include "ops/definitions/composites/layers/convolution.h"

#include <algorithm>

namespace tape {
namespace {

template <const std::string_view& kName>
OpResults convolution_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 2);
  if (!is_float(inputs[0].type) || inputs[1].type != inputs[0].type) {
    fail(ErrorCode::BadInput, "it needs floats of one type, not {}", to_string(inputs));
  }
  const ConvolutionRoles roles = ConvolutionRoles::of(kName);
  std::array shapes = {inputs[0].shape, inputs[1].shape,
                       kName == kConvolution ? Sizes() : attributes.sizes("shape")};
  const Sizes& images = shapes[roles.images];
  const Sizes& weights = shapes[roles.weights];
  const Sizes result = ConvolutionSettings::of(attributes).result_shape(images, weights);
  if (kName == kConvolution) {
    shapes[2] = result;
  }
  if (result != shapes[roles.result]) {
    fail(ErrorCode::BadInput, "with channels last, convolving {} gives {} and not {}", to_string(images),
         to_string(result), to_string(shapes[roles.result]));
  }
  OpResults results{{{inputs[0].type, shapes[2]}}};
  const std::string message =
      fmt::format("with channels last, the kernel {} does not fit in the padded input {}", to_string(weights),
                  to_string(images));
  for (const Size& size : {result[1], result[2], images[1], images[2], weights[1], weights[2]}) {
    results.requirements.push_back({size - 1, message});
  }
  return results;
}

double convolution_flops(const Composite& composite, const SymbolValues& symbols) {
  const ConvolutionRoles roles = ConvolutionRoles::of(composite.name);
  const std::array shapes = {composite.inputs[0].shape, composite.inputs[1].shape,
                             composite.outputs[0].shape};
  const Size depth = product_of(std::span(shapes[roles.weights]).subspan(1));
  return 2 * static_cast<double>(product_of(shapes[roles.result]).evaluate(symbols)) *
         static_cast<double>(depth.evaluate(symbols));
}

template <const std::string_view& kName>
OpDefinition convolution_definition() {
  OpDefinition definition{.name = kName,
                          .attributes = {"strides", "paddings", "dilations", "groups"},
                          .results = convolution_results<kName>,
                          .flops = convolution_flops};
  if (kName != kConvolution) {
    definition.attributes.emplace_back("shape");
  }
  return definition;
}

}  // namespace

ConvolutionSettings ConvolutionSettings::of(const Attributes& attributes) {
  constexpr std::array<std::int64_t, 7> kLeast = {1, 1, 0, 0, 1, 1, 1};
  constexpr std::int64_t kMost = 1 << 24;
  std::vector<std::int64_t> numbers;
  for (const std::string_view name : {"strides", "paddings", "dilations"}) {
    const std::vector<std::int64_t> pair = attributes.integers(name);
    if (pair.size() != 2) {
      fail(ErrorCode::BadInput, "it takes two {}, not [{}]", name, join(pair));
    }
    numbers.insert(numbers.end(), pair.begin(), pair.end());
  }
  numbers.push_back(attributes.integer("groups"));
  if (!std::ranges::equal(numbers, kLeast, [](std::int64_t number, std::int64_t least) {
        return number >= least && number <= kMost;
      })) {
    fail(ErrorCode::BadInput,
         "strides, dilations and groups must be from 1 to {}, and paddings from 0; found [{}]", kMost,
         join(numbers));
  }
  return {{numbers[0], numbers[1]}, {numbers[2], numbers[3]}, {numbers[4], numbers[5]}, numbers[6]};
}

Attributes ConvolutionSettings::attributes() const {
  return Attributes()
      .set_integers("strides", strides)
      .set_integers("paddings", paddings)
      .set_integers("dilations", dilations)
      .set("groups", Size(groups));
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

std::vector<OpDefinition> convolution_definitions() {
  return {convolution_definition<kConvolution>(), convolution_definition<kConvolutionInputGradient>(),
          convolution_definition<kConvolutionWeightGradient>()};
}

}  // namespace tape
