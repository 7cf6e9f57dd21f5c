// Stable sorts along the last axis. NaN is larger than every number, and the two zeros are equal.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (x) -> (order, [values]), all dense and of one shape. `order` holds I64 positions in the row, and
/// values[i] is x[order[i]].
inline constexpr std::string_view kSort = "sort";
/// The first `count` elements of each row of those results.
inline constexpr std::string_view kTopK = "top_k";

struct SortSettings {
  bool descending = false;
  /// Only top_k has one.
  std::optional<Size> count = {};

  static SortSettings of(const Attributes& attributes) {
    return {attributes.flag("descending"),
            attributes.has("count") ? std::optional(attributes.size("count")) : std::nullopt};
  }
  static SortSettings of(const Composite& composite) { return of(composite.attributes); }
  Attributes attributes() const {
    Attributes all = Attributes().set_flag("descending", descending);
    return count ? all.set("count", *count) : all;
  }
};

}  // namespace tape
