// Inclusive prefix sums along one axis. Narrow floats are summed in f32 and rounded once; integers wrap.
#pragma once

#include <array>

#include "ops/definitions/op_definition.h"

namespace tape {

/// (x) -> (sums), both dense and of one shape and type: a float, I64 or U64.
inline constexpr std::string_view kPrefixSum = "prefix_sum";

struct PrefixSumSettings {
  std::int64_t axis = 0;
  /// Whether each sum runs from its element to the end of the axis, and not from the start.
  bool reverse = false;

  static PrefixSumSettings of(const Attributes& attributes) {
    return {attributes.integer("axis"), attributes.flag("reverse")};
  }
  static PrefixSumSettings of(const Composite& composite) { return of(composite.attributes); }
  Attributes attributes() const { return Attributes().set("axis", Size(axis)).set_flag("reverse", reverse); }

  /// A dense tensor as [outer, length, inner], summed along its middle axis.
  std::array<std::int64_t, 3> in_three_axes(const Shape& shape) const {
    return {count_of({shape.begin(), shape.begin() + axis}), shape[axis],
            count_of({shape.begin() + axis + 1, shape.end()})};
  }
};

}  // namespace tape
