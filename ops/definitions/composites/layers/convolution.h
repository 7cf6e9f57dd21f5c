// Two-dimensional convolution, and its two gradients. Images are [batch, height, width, channels], and
// weights [out channels, height, width, channels / groups]. All three tensors are dense, and of one float
// type.
#pragma once

#include <array>

#include "ops/definitions/op_definition.h"

namespace tape {

/// (images, weights) -> (result)
inline constexpr std::string_view kConvolution = "convolution";
/// (the result's gradient, weights) -> (the images'). This and the next give their output's `shape`.
inline constexpr std::string_view kConvolutionInputGradient = "convolution_input_gradient";
/// (the result's gradient, images) -> (the weights')
inline constexpr std::string_view kConvolutionWeightGradient = "convolution_weight_gradient";

inline bool is_convolution(std::string_view name) {
  return name == kConvolution || name == kConvolutionInputGradient || name == kConvolutionWeightGradient;
}

/// These mean what they do in PyTorch. Each pair is for the height and the width.
struct ConvolutionSettings {
  std::array<std::int64_t, 2> strides;
  std::array<std::int64_t, 2> paddings;
  std::array<std::int64_t, 2> dilations;
  std::int64_t groups;

  /// Throws if an attribute is missing or out of range.
  static ConvolutionSettings of(const Attributes& attributes);
  static ConvolutionSettings of(const Composite& composite) { return of(composite.attributes); }
  Attributes attributes() const;

  /// Throws unless both have four axes, and their channels agree with the groups.
  Sizes result_shape(const Sizes& images, const Sizes& weights) const;
};

/// Where the three tensors of a convolution are among its two inputs and its output.
struct ConvolutionRoles {
  std::size_t images;
  std::size_t weights;
  std::size_t result;

  static ConvolutionRoles of(std::string_view name) {
    return name == kConvolution                ? ConvolutionRoles{0, 1, 2}
           : name == kConvolutionInputGradient ? ConvolutionRoles{2, 1, 0}
                                               : ConvolutionRoles{1, 2, 0};
  }
};

}  // namespace tape
