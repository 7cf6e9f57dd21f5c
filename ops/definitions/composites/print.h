// A line of text for the host, with the values of some tensors in it.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (I64 order [], tensors...) -> (order), all dense.
///
/// No device runs this. The VM does, if the host has asked for what is printed, and otherwise the fallback,
/// which only copies `order`. Passing that from each print to the next keeps them in order.
inline constexpr std::string_view kPrint = "print";

struct PrintSettings {
  std::string text;
  /// For each tensor, the offset in `text` at which it goes. They must not decrease.
  std::vector<std::int64_t> places;

  static PrintSettings of(const Attributes& attributes) {
    return {attributes.text("text"), attributes.integers("places")};
  }
  Attributes attributes() const { return Attributes().set("text", text).set_integers("places", places); }
};

}  // namespace tape
