#include "ops/definitions/composites/prefix_sum.h"

namespace tape {
namespace {

OpResults prefix_sum_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 1);
  check_axis(PrefixSumSettings::of(attributes).axis, inputs[0]);
  if (!is_float(inputs[0].type) && bytes_of(inputs[0].type) != 8) {
    fail(ErrorCode::BadInput, "it sums floats or 64-bit integers, not {}", to_string(inputs));
  }
  return {inputs};
}

}  // namespace

std::vector<OpDefinition> prefix_sum_definitions() {
  return {{.name = kPrefixSum, .attributes = {"axis", "reverse"}, .results = prefix_sum_results}};
}

}  // namespace tape
