#include "ops/definitions/composites/print.h"

#include <algorithm>

namespace tape {
namespace {

OpResults print_results(const TensorTypes& inputs, const Attributes& attributes) {
  const auto [text, places] = PrintSettings::of(attributes);
  check_input_count(inputs.size(), 1 + places.size());
  if (inputs[0] != TensorType{DType::I64, {}} || !std::ranges::is_sorted(places) ||
      (!places.empty() && (places.front() < 0 || places.back() > std::ssize(text)))) {
    fail(ErrorCode::BadInput,
         "it needs a scalar i64, and then a place in the text for each tensor, in order");
  }
  return {{inputs[0]}};
}

}  // namespace

std::vector<OpDefinition> print_definitions() {
  return {{.name = kPrint, .attributes = {"text", "places"}, .results = print_results}};
}

}  // namespace tape
