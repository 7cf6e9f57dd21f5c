// Ops on a packed matrix. base/quantised/weight_encoding.h gives its layout, and the attribute `encoding` is
// that struct as text. Both ops ignore its flag `transposed`.
#pragma once

#include "base/quantised/weight_encoding.h"
#include "ops/definitions/op_definition.h"

namespace tape {

/// (packed) -> (f32[rows, columns]). It never reaches a tape: the compiler moves it into its users.
inline constexpr std::string_view kDequantize = "dequantize";

/// (x [m, columns], packed) -> (x @ W.T), or with the flag `backward` (x [m, rows], packed) -> (x @ W), in
/// the float type of x. The columns of W are as they are stored, so a reordered matrix needs a gather beside
/// it. Sums are in the compute type. A kernel may scale a group's sum in place of its elements, and need not
/// round the elements to the type of x.
inline constexpr std::string_view kQuantizedMatmul = "quantized_matmul";

struct QuantizedSettings {
  WeightEncoding encoding;
  bool backward = false;

  static QuantizedSettings of(const Attributes& attributes) {
    return {parse_weight_encoding(attributes.text("encoding")), attributes.flag("backward")};
  }
  Attributes attributes() const {
    Attributes all = Attributes().set("encoding", to_string(encoding));
    return backward ? all.set_flag("backward", true) : all;
  }
};

}  // namespace tape
