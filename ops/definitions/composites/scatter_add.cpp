#include "ops/definitions/composites/scatter_add.h"

namespace tape {
namespace {

OpResults scatter_add_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), inputs.size() == 3 ? 3 : 2);
  const auto& [type, values] = inputs[0];
  const Sizes& indices = inputs[1].shape;
  if (type == DType::Bool) {
    fail(ErrorCode::BadInput, "values of bool cannot be added up");
  }
  if (values.size() != 3 || inputs[1].type != DType::I64 ||
      (indices != Sizes{values[0], values[1]} && indices != Sizes{1, values[1]})) {
    fail(ErrorCode::BadInput, "it needs a row of values for each i64 index, not {}", to_string(inputs));
  }
  const TensorType sums{type, {values[0], attributes.size("places"), values[2]}};
  if (inputs.size() == 3 && inputs[2] != sums) {
    fail(ErrorCode::BadInput, "the base must be {}, not {}", to_string(sums.type, sums.shape),
         to_string(inputs[2].type, inputs[2].shape));
  }
  return {{sums}};
}

}  // namespace

std::vector<OpDefinition> scatter_add_definitions() {
  return {{.name = kScatterAdd, .attributes = {"places"}, .results = scatter_add_results}};
}

}  // namespace tape
