#include "ops/definitions/op_definition.h"

#include <algorithm>

namespace tape {

#define TAPE_CATALOG_FILE(stem) std::vector<OpDefinition> stem##_definitions();
#include "op_definitions.inc"
#undef TAPE_CATALOG_FILE

std::span<const OpDefinition> op_definitions() {
  static const std::vector<OpDefinition> kDefinitions = [] {
    std::vector<OpDefinition> all;
#define TAPE_CATALOG_FILE(stem) std::ranges::move(stem##_definitions(), std::back_inserter(all));
#include "op_definitions.inc"
#undef TAPE_CATALOG_FILE
    return all;
  }();
  return kDefinitions;
}

const OpDefinition* find_definition(std::string_view name, const Attributes& attributes) {
  const auto found = std::ranges::find(op_definitions(), name, &OpDefinition::name);
  const auto is_known = [&](const auto& entry) {
    return std::ranges::count(found->attributes, entry.first) > 0;
  };
  return found != op_definitions().end() && std::ranges::all_of(attributes.entries(), is_known) ? &*found
                                                                                                : nullptr;
}

bool has_layout(const View& view, InputLayout layout) {
  if (layout != InputLayout::DenseRows) {
    return layout == InputLayout::Strided || is_dense(view);
  }
  return is_dense(view) ||
         (std::ranges::all_of(view.strides, [](const Size& stride) { return known_at_most(0, stride); }) &&
          (view.shape.size() == 1 || view.shape.back() == 1 || view.strides.back() == 1));
}

bool has_layout(const Composite& composite, const OpDefinition& definition) {
  return std::ranges::all_of(composite.inputs,
                             [&](const View& view) { return has_layout(view, definition.layout); }) &&
         std::ranges::all_of(composite.outputs, [](const View& view) { return is_dense(view); });
}

OpResults results_of(const Composite& composite, const OpDefinition& definition,
                     std::span<const Buffer> buffers) {
  TensorTypes inputs;
  for (const View& view : composite.inputs) {
    inputs.push_back({buffers[view.buffer].type, view.shape});
  }
  return definition.results(inputs, composite.attributes);
}

bool is_collective(std::string_view name) {
  const OpDefinition* definition = find_definition(name);
  return definition != nullptr && definition->collective;
}

bool is_collective(const Operation& operation) {
  const auto* composite = std::get_if<Composite>(&operation);
  return composite != nullptr && is_collective(*composite);
}

void check_input_count(std::size_t given, std::size_t wanted) {
  if (given != wanted) {
    fail(ErrorCode::BadInput, "it takes {} tensors, not {}", wanted, given);
  }
}

void check_axis(std::int64_t axis, const TensorType& tensor) {
  if (axis < 0 || axis >= std::ssize(tensor.shape)) {
    fail(ErrorCode::BadInput, "{} has no axis {}", to_string(tensor.type, tensor.shape), axis);
  }
}

std::string to_string(const TensorTypes& types) {
  return join(types, ", ", [](const TensorType& each) { return to_string(each.type, each.shape); });
}

}  // namespace tape
