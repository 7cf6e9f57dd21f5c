#include "ops/definitions/composites/threshold.h"

namespace tape {
namespace {

OpResults threshold_results(const TensorTypes& inputs, const Attributes& /*attributes*/) {
  check_input_count(inputs.size(), inputs.size() == 3 ? 3 : 2);
  const auto& [type, shape] = inputs[0];
  if (!is_float(type) || shape.size() != 2 || inputs[1] != TensorType{DType::I64, {shape[0]}} ||
      (inputs.size() == 3 && inputs[2] != TensorType{DType::I32, shape})) {
    fail(ErrorCode::BadInput, "it needs rows of floats, an i64 for each row and any i32 weights, not {}",
         to_string(inputs));
  }
  return {{{type, {shape[0]}}}};
}

}  // namespace

std::vector<OpDefinition> threshold_definitions() {
  return {{.name = kThreshold, .attributes = {}, .results = threshold_results}};
}

}  // namespace tape
