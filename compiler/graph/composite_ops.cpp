#include "compiler/graph/builder.h"
#include "ops/definitions/op_definition.h"

namespace tape::compiler {

Values composite(std::string_view name, const Values& inputs, Attributes attributes) {
  const OpDefinition* definition = find_definition(name, attributes);
  if (definition == nullptr || inputs.empty()) {
    fail(ErrorCode::BadInput, "no composite {} takes {} tensors and the attributes ({})", quote(name),
         inputs.size(), join(attributes.entries(), ", ", [](const auto& entry) { return entry.first; }));
  }
  TensorTypes types;
  for (const Value input : inputs) {
    if (is_float8(input.type())) {
      fail(ErrorCode::BadInput, "it does not take {}; cast it to a wider float", describe(input));
    }
    types.push_back(input.tensor_type());
  }
  OpResults results = definition->results(types, attributes);
  Graph& graph = inputs[0].graph();
  for (const Requirement& requirement : results.requirements) {
    graph.require(requirement.size, requirement.message);
  }
  return add_with_results(graph, {.op = Op::Composite,
                                  .shape = {},
                                  .inputs = ids_of(inputs),
                                  .name = definition->name,
                                  .attributes = std::move(attributes),
                                  .results = std::move(results.types)});
}

Value result_of(Value whole, std::size_t number) {
  const TensorType& type = whole.node().results[number];
  return whole.graph().add({.op = Op::Result,
                            .type = type.type,
                            .shape = type.shape,
                            .inputs = {whole.id()},
                            .numbers = {static_cast<std::int64_t>(number)}});
}

DType promoted_float(const Values& values) {
  DType type = DType::Bool;
  for (const Value value : values) {
    type = promoted(type, value.type());
  }
  if (!is_float(type)) {
    fail(ErrorCode::BadInput, "it needs floats, not {}", join(values, " and ", describe));
  }
  return type;
}

}  // namespace tape::compiler
