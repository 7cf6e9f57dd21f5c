// The parts of a composite by name, and the rules for their shapes. tape.fbs gives their meaning.
#pragma once

#include <array>

#include "schema/tape.h"

namespace tape {

inline bool is_attention(CompositeKind kind) {
  return kind == CompositeKind::Attention || kind == CompositeKind::AttentionGradient;
}
inline bool is_collective(CompositeKind kind) { return kind >= CompositeKind::AllReduce; }

inline bool is_collective(const Operation& operation) {
  const auto* composite = std::get_if<Composite>(&operation);
  return composite != nullptr && is_collective(composite->kind);
}

/// Each pair is for the height and the width.
struct ConvolutionSettings {
  std::array<std::int64_t, 2> strides;
  std::array<std::int64_t, 2> paddings;
  std::array<std::int64_t, 2> dilations;
  std::int64_t groups;

  /// Throws if a number is missing or out of range.
  static ConvolutionSettings of(std::span<const std::int64_t> numbers);

  /// Throws unless both have four axes, and their channels agree with the groups.
  Sizes result_shape(const Sizes& images, const Sizes& weights) const;
};

/// Where the three tensors of a convolution are among its two inputs and its output.
struct ConvolutionRoles {
  std::size_t images;
  std::size_t weights;
  std::size_t result;

  static ConvolutionRoles of(CompositeKind kind) {
    return kind == CompositeKind::Convolution                ? ConvolutionRoles{0, 1, 2}
           : kind == CompositeKind::ConvolutionInputGradient ? ConvolutionRoles{2, 1, 0}
                                                             : ConvolutionRoles{1, 2, 0};
  }
};

/// Where an attention's optional inputs are.
struct AttentionSettings {
  bool causal = false;
  std::optional<std::size_t> bias = {};
  std::optional<std::size_t> lengths = {};
  /// The number of forward inputs. A gradient's result, totals and result's gradient follow them.
  std::size_t inputs = 3;

  static AttentionSettings of(std::span<const std::int64_t> numbers);
};

/// Throws unless queries, keys and values agree.
void check_attention_shapes(const Sizes& queries, const Sizes& keys, const Sizes& values);

}  // namespace tape
