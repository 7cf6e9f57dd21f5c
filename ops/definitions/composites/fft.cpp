#include "ops/definitions/composites/fft.h"

namespace tape {
namespace {

OpResults fft_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 1);
  FftSettings::of(attributes);
  const TensorType& x = inputs[0];
  if ((x.type != DType::F32 && x.type != DType::F64) || x.shape.size() < 2 || x.shape.back() != 2) {
    fail(ErrorCode::BadInput, "it transforms f32 or f64 of the shape [..., n, 2], not {}", to_string(inputs));
  }
  return {inputs};
}

}  // namespace

std::vector<OpDefinition> fft_definitions() {
  return {{.name = kFft, .attributes = {"inverse"}, .results = fft_results}};
}

}  // namespace tape
