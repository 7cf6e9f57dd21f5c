#include "ops/definitions/composites/sort.h"

namespace tape {
namespace {

OpResults sort_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 1);
  check_axis(0, inputs[0]);
  SortSettings::of(attributes);
  return {{{DType::I64, inputs[0].shape}, inputs[0]}};
}

OpResults top_k_results(const TensorTypes& inputs, const Attributes& attributes) {
  OpResults results = sort_results(inputs, attributes);
  const Size& count = attributes.size("count");
  const Size& length = inputs[0].shape.back();
  const std::string message =
      fmt::format("a row of {} has no first {} elements", to_string(length), to_string(count));
  results.requirements = {{count, message}, {length - count, message}};
  for (TensorType& result : results.types) {
    result.shape.back() = count;
  }
  return results;
}

}  // namespace

std::vector<OpDefinition> sort_definitions() {
  return {{.name = kSort, .attributes = {"descending"}, .results = sort_results, .optional_results = 1},
          {.name = kTopK,
           .attributes = {"descending", "count"},
           .results = top_k_results,
           .optional_results = 1}};
}

}  // namespace tape
