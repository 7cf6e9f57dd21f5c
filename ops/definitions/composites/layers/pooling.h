// Two-dimensional pooling, and its gradients. Images are [batch, height, width, channels].
#pragma once

#include <array>

#include "ops/definitions/op_definition.h"

namespace tape {

/// (images) -> (result, [positions]). Padding holds the type's lowest value, and NaN is the largest. A
/// position is that of the first largest element among its window's, in row-major order: U8 if that is
/// enough, else I32.
inline constexpr std::string_view kMaxPool = "max_pool";
/// (the result's gradient, positions) -> (the images')
inline constexpr std::string_view kMaxPoolGradient = "max_pool_gradient";
/// (images) -> (result), of floats. Each sum is divided by the count of the window's elements that lie in the
/// image or in its counted margins.
inline constexpr std::string_view kAveragePool = "average_pool";
/// (the result's gradient) -> (the images')
inline constexpr std::string_view kAveragePoolGradient = "average_pool_gradient";

/// Element t of window w lies at w * stride + t * dilation - padding, which may be outside the image.
struct PoolingAxis {
  /// Of the image, and of the result.
  Size length;
  Size windows;
  Size window;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Size padding;
  /// How much padding an average counts.
  Size counted_before;
  Size counted_after;
};

/// Each field is an attribute of that name, which lists it for the height and for the width.
struct PoolingSettings {
  std::array<PoolingAxis, 2> axes;

  static PoolingSettings of(const Attributes& attributes);
  static PoolingSettings of(const Composite& composite) { return of(composite.attributes); }

  Size taps() const { return axes[0].window * axes[1].window; }
  DType position_type() const { return known_at_most(taps(), 256) ? DType::U8 : DType::I32; }
  /// These take the batch and the channels from `other`.
  Sizes image_shape(const Sizes& other) const { return {other[0], axes[0].length, axes[1].length, other[3]}; }
  Sizes result_shape(const Sizes& other) const {
    return {other[0], axes[0].windows, axes[1].windows, other[3]};
  }
};

inline bool is_pooling_gradient(std::string_view name) {
  return name == kMaxPoolGradient || name == kAveragePoolGradient;
}

}  // namespace tape
