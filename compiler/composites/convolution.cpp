#include "ops/definitions/composites/layers/convolution.h"

#include "compiler/composites/rules.h"

namespace tape::compiler {
namespace {

/// For each group, a convolution is result = patches @ weights.T, with a row for each pixel of the result.
class ConvolutionAsProduct {
 public:
  ConvolutionAsProduct(const Node& node, const Values& inputs)
      : settings_(ConvolutionSettings::of(node.attributes)) {
    const ConvolutionRoles roles = ConvolutionRoles::of(node.name);
    const std::array shapes = {inputs[0].shape(), inputs[1].shape(), node.results[0].shape};
    images_ = shapes[roles.images];
    weights_ = shapes[roles.weights];
    result_ = shapes[roles.result];
  }

  Value forward(Value images, Value weights) const {
    return reshape(transpose(matmul(patches(images), transpose(filters(weights))), 0, 1), result_);
  }

  Value weight_gradient(Value gradient, Value images) const {
    return reshape(matmul(transpose(pixels(gradient)), patches(images)), weights_);
  }

  Value input_gradient(Value gradient, Value weights) const {
    const Value spread = reshape(
        matmul(pixels(widened(gradient)), filters(widened(weights))),
        {settings_.groups, result_[0], result_[1], result_[2], weights_[1], weights_[2], weights_[3]});
    const Value runs = reshape(permute(spread, {1, 2, 3, 0, 6, 4, 5}),
                               {result_[0], result_[1], result_[2], images_[3], weights_[1], weights_[2]});
    return slice(fold(fold(runs, padded()[2], along(1)), padded()[1], along(0)), margins(), Axes(4, 1),
                 images_);
  }

 private:
  Windows along(std::size_t axis) const {
    return {static_cast<std::int64_t>(axis) + 1, settings_.strides[axis], settings_.dilations[axis]};
  }
  Sizes margins() const { return {0, settings_.paddings[0], settings_.paddings[1], 0}; }
  Sizes padded() const {
    return {images_[0], images_[1] + margins()[1] * 2, images_[2] + margins()[2] * 2, images_[3]};
  }
  Size rows() const { return result_[0] * result_[1] * result_[2]; }
  Size depth() const { return weights_[1] * weights_[2] * weights_[3]; }
  Size group_outputs() const { return floor_divide(weights_[0], settings_.groups); }
  Value filters(Value weights) const {
    return reshape(weights, {settings_.groups, group_outputs(), depth()});
  }
  Value pixels(Value result) const {
    return transpose(reshape(result, {rows(), settings_.groups, group_outputs()}), 0, 1);
  }

  Value patches(Value images) const {
    const Value whole = pad(images, margins(), Axes(4, 1), padded(), Scalar::of(images.type(), 0));
    const Value runs = reshape(
        window(window(whole, weights_[1], along(0)), weights_[2], along(1)),
        {result_[0], result_[1], result_[2], settings_.groups, weights_[3], weights_[1], weights_[2]});
    return reshape(permute(runs, {3, 0, 1, 2, 5, 6, 4}), {settings_.groups, rows(), depth()});
  }

  ConvolutionSettings settings_;
  Sizes images_;
  Sizes weights_;
  Sizes result_;
};

Values decompose_convolution(const Node& node, const Values& inputs) {
  const ConvolutionAsProduct product(node, inputs);
  return {node.name == kConvolution                ? product.forward(inputs[0], inputs[1])
          : node.name == kConvolutionInputGradient ? product.input_gradient(inputs[0], inputs[1])
                                                   : product.weight_gradient(inputs[0], inputs[1])};
}

Values build_convolution(std::string_view name, Values inputs, const Attributes& attributes) {
  const DType type = promoted_float(inputs);
  for (Value& input : inputs) {
    input = cast(input, type);
  }
  return composite(name, inputs, attributes);
}

/// A convolution is linear in each input, and its three kinds are one another's gradients.
std::optional<Gradients> convolution_gradient(Value whole, const Gradients& incoming,
                                              const std::vector<bool>& wanted) {
  const ConvolutionRoles roles = ConvolutionRoles::of(whole.node().name);
  const Values tensors = {whole.input(0), whole.input(1), *incoming[0]};
  Gradients all(2);
  for (std::size_t which = 0; which < 2; ++which) {
    Attributes attributes = ConvolutionSettings::of(whole.node().attributes).attributes();
    if (wanted[which] && which == roles.result) {
      all[which] =
          build_convolution(kConvolution, {tensors[roles.images], tensors[roles.weights]}, attributes)[0];
    } else if (wanted[which]) {
      const bool of_images = which == roles.images;
      all[which] =
          build_convolution(of_images ? kConvolutionInputGradient : kConvolutionWeightGradient,
                            {tensors[roles.result], tensors[of_images ? roles.weights : roles.images]},
                            attributes.set("shape", tensors[which].shape()))[0];
    }
  }
  return all;
}

}  // namespace

std::vector<CompositeRules> convolution_rules() {
  std::vector<CompositeRules> rules;
  for (const std::string_view name : {kConvolution, kConvolutionInputGradient, kConvolutionWeightGradient}) {
    rules.push_back({.name = name,
                     .decompose = decompose_convolution,
                     .gradient = convolution_gradient,
                     .build = build_convolution,
                     .narrowing = Narrowing::Always});
  }
  return rules;
}

}  // namespace tape::compiler
