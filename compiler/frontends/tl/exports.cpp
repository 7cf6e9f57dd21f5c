#include "compiler/frontends/tl/exports.h"

#include <algorithm>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

TensorType declared_type(Interpreter& interpreter, const Parameter& parameter, Scope& scope) {
  const Object type = interpreter.evaluate(parameter.type, scope);
  interpreter.move_to(parameter.place);
  if (!type.is<TensorType>() && !type.is<DType>()) {
    fail(ErrorCode::BadInput, "'{0}' needs a type and shape, as in `{0}: f32[n, 8]`", parameter.name);
  }
  return type.is<DType>() ? TensorType{type.to_dtype(), {}} : *type.as<TensorType>();
}

Value constant_input(Graph& graph, const Parameter& parameter, const TensorType& type,
                     const HostTensor& given) {
  if (sizes_of(given.shape()) != type.shape) {
    fail(ErrorCode::BadInput, "the constant for '{}' has shape {}, but must be {}", parameter.name,
         tape::to_string(given.shape()), tape::to_string(type.shape));
  }
  return constant(graph, given.converted(type.type));
}

Value output_value(Interpreter& interpreter, Tracer& tracer, const Parameter& output, const Object& object,
                   Scope& file) {
  if (output.type.absent()) {
    return tracer.to_value(object);
  }
  const TensorType type = declared_type(interpreter, output, file);
  const Value value = tracer.to_value(object, type.type);
  if (value.type() != type.type || value.shape() != type.shape) {
    fail(ErrorCode::BadInput, "'{}' is declared {}, but is {}", output.name,
         tape::to_string(type.type, type.shape), describe(value));
  }
  return value;
}

void check_name_is_free(const std::string& name, const Model& model, const GraphFunction& function) {
  if (std::ranges::count(model.variables, name, &Buffer::name) +
          std::ranges::count(function.inputs, name, &Buffer::name) >
      0) {
    fail(ErrorCode::BadInput, "'{}' is already the name of an input, a parameter or state", name);
  }
}

/// Evaluating every size once finds any symbol that no input gives.
void check_symbols(const GraphFunction& function, const Model& model) {
  SymbolValues values;
  for (const Symbol& symbol : model.symbols) {
    values.push_back(as_rank_symbol(symbol) ? symbol.lower : kUnbound);
  }
  for (const Buffer& input : function.inputs) {
    for (const Size& size : input.shape) {
      if (const std::optional<SymbolId> id = size.as_symbol()) {
        values[*id] = model.symbols[*id].lower;
      }
    }
  }
  for (const Buffer& input : function.inputs) {
    evaluate(input.shape, values);
  }
  for (const Node& node : function.graph.nodes) {
    for (const Size& size : node.binds() ? node.sizes : Sizes()) {
      values[*size.as_symbol()] = 0;
    }
    evaluate(node.shape, values);
    evaluate(node.sizes, values);
  }
}

}  // namespace

GraphFunction trace_export(Interpreter& interpreter, Tracer& tracer, const Closure& exported,
                           const NamedTensors& constant_inputs) {
  const Definition& definition = *exported.definition;
  Graph& graph = tracer.graph();
  Scope& scope = interpreter.new_scope(exported.scope);
  GraphFunction function{definition.name};
  tracer.begin_function(definition.name.starts_with("train"));
  for (const Parameter& parameter : definition.parameters) {
    const TensorType type = declared_type(interpreter, parameter, *exported.scope);
    interpreter.move_to(parameter.place, "input");
    check_name_is_free(parameter.name, tracer.model(), function);
    if (const auto given = constant_inputs.find(parameter.name); given != constant_inputs.end()) {
      scope.bind(parameter.name, make_tensor(constant_input(graph, parameter, type, given->second)));
      continue;
    }
    scope.bind(parameter.name, make_tensor(graph.add({.op = Op::Input,
                                                      .type = type.type,
                                                      .shape = type.shape,
                                                      .numbers = {std::ssize(function.inputs)}})));
    tracer.note_input(type.shape);
    function.inputs.push_back({parameter.name, BufferClass::Input, type.type, type.shape});
  }

  const std::optional<Object> returned = interpreter.execute(definition.body, scope);
  interpreter.move_to(definition.place);
  const bool returns_values = returned && !returned->is<None>();
  const Objects values = !returns_values                 ? Objects()
                         : definition.results.size() > 1 ? returned->to_list()
                                                         : Objects{*returned};
  if (returns_values && values.size() != definition.results.size()) {
    fail(ErrorCode::BadInput, "{} returns {} values, but names {} outputs after its ->", definition.name,
         values.size(), definition.results.size());
  }
  for (const Parameter& output : definition.results) {
    interpreter.move_to(output.place);
    check_name_is_free(output.name, tracer.model(), function);
    const Object* object = returns_values ? &values[function.outputs.size()] : scope.find_here(output.name);
    if (object == nullptr) {
      fail(ErrorCode::BadInput, "the output '{}' is never assigned{}", output.name,
           suggestion(output.name, scope.names()));
    }
    function.outputs.push_back(
        {output.name, output_value(interpreter, tracer, output, *object, *exported.scope).id()});
  }
  interpreter.move_to(definition.place);
  function = tracer.end_function(std::move(function));
  check_symbols(function, tracer.model());
  return function;
}

}  // namespace tape::compiler
