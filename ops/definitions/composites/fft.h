// The discrete Fourier transform, of any length and with no scaling:
// y[k] = the sum over j of x[j] * exp(-2 pi i j k / n). With the flag `inverse`, the exponent is positive.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (x) -> (y), both dense [..., n, 2] of F32 or F64. The last axis holds the real and imaginary parts.
inline constexpr std::string_view kFft = "fft";

struct FftSettings {
  bool inverse = false;

  static FftSettings of(const Attributes& attributes) { return {attributes.flag("inverse")}; }
  Attributes attributes() const { return Attributes().set_flag("inverse", inverse); }
};

}  // namespace tape
