// What reaches the host during a run: its own kernels, printing, and checks that stop the run.
#include <utility>

#include "compiler/frontends/tl/builtins.h"
#include "compiler/graph/builder.h"
#include "ops/definitions/composites/print.h"
#include "ops/fault.h"

namespace tape::compiler {
namespace {

/// Traces the definition on fresh inputs, as a function of its own.
std::int64_t add_definition(const Arguments& in, const std::string& name, const Values& arguments) {
  Graph& graph = in.tracer.graph();
  std::vector<GraphFunction>& functions = in.tracer.model().functions;
  const auto first = static_cast<NodeId>(graph.nodes.size());
  GraphFunction function{.name = "", .internal = true};
  Objects inputs;
  for (const Value argument : arguments) {
    inputs.push_back(make_tensor(graph.add({.op = Op::Input,
                                            .type = argument.type(),
                                            .shape = argument.shape(),
                                            .numbers = {std::ssize(inputs)}})));
    function.inputs.push_back(
        {fmt::format("${}", inputs.size()), BufferClass::Input, argument.type(), argument.shape()});
  }
  const NodeId result =
      in.tracer.to_value(call_without_effects(in, in[1], inputs, "a kernel's definition")).id();
  const std::vector<bool> needed = ancestors_of(graph, {result});
  for (NodeId id = 0; id < needed.size(); ++id) {
    if (needed[id] && graph.nodes[id].binds()) {
      fail(ErrorCode::BadInput, "the kernel '{}' cannot have a size that a run computes", name);
    }
    if (needed[id] &&
        (graph.nodes[id].op == Op::Variable || (graph.nodes[id].op == Op::Input && id < first))) {
      fail(ErrorCode::BadInput,
           "the definition of '{}' uses an input, state or a random draw that is not one of its arguments",
           name);
    }
  }
  function.name = fmt::format("{}#{}", name, functions.size());
  function.outputs = {{"$result", result}};
  functions.push_back(in.tracer.extracted(std::move(function)));
  functions.back().kernel = name;
  return std::ssize(functions) - 1;
}

bool holds_tensor(const Object& object) {
  return object.is<Tensor>() || (object.is<List>() && std::ranges::any_of(object.to_list(), holds_tensor));
}

/// A line whose tensors and symbolic sizes only a run can fill in.
struct Line {
  Tracer& tracer;
  PrintSettings settings = {};
  Values values = {};

  void add(const Objects& objects, std::string_view separator) {
    for (const Object& object : objects) {
      settings.text += &object == objects.data() ? "" : separator;
      if (object.is<List>()) {
        settings.text += '[';
        add(object.to_list(), ", ");
        settings.text += ']';
      } else if (object.is<Tensor>() || (object.is<Size>() && !object.to_size().is_constant())) {
        settings.places.push_back(std::ssize(settings.text));
        values.push_back(detach(tracer.to_value(object)));
      } else {
        settings.text += to_string(object);
      }
    }
  }
};

}  // namespace

Value checked_with_note(Tracer& tracer, Value index, const Size& limit, const std::string& note) {
  std::vector<Location>& locations = tracer.model().locations;
  Location noted = locations[index.graph().location];
  noted.op += note;
  const LocationId plain = std::exchange(index.graph().location, static_cast<LocationId>(locations.size()));
  locations.push_back(std::move(noted));
  const Value checked = checked_index(index, limit);
  index.graph().location = plain;
  return checked;
}

void assert_at_run_time(Tracer& tracer, Value condition, const std::string& message) {
  if (condition.type() != DType::Bool) {
    fail(ErrorCode::BadInput, "a condition holds bools, not {}", describe(condition));
  }
  const Value holds = reshape(reduce(Opcode::ReduceMinimum, condition, all_axes(condition)), {});
  const Value broken = cast(map(Opcode::Not, {holds}), DType::I64);
  tracer.effects() = checked_with_note(tracer, tracer.effects() + broken, 1, std::string(kFailed) + message);
}

Object call_print(const Arguments& in) {
  const Objects& objects = in[0].to_list();
  if (in.tracer.in_function() && (holds_tensor(in[0]) || in.tracer.open_conditions() > 0)) {
    Line line{in.tracer, {}, {in.tracer.effects()}};
    line.add(objects, " ");
    in.tracer.effects() = composite(kPrint, line.values, line.settings.attributes())[0];
  } else if (in.tracer.printer()) {
    in.tracer.printer()(join(objects, " ", [](const Object& object) { return to_string(object); }));
  }
  return {};
}

Object call_without_effects(const Arguments& in, const Object& function, const Objects& arguments,
                            std::string_view what) {
  const auto last_effect = [&] { return in.tracer.in_function() ? in.tracer.effects().id() : 0; };
  const NodeId before = last_effect();
  Object result = in.call(function, arguments);
  if (last_effect() != before) {
    fail(ErrorCode::BadInput, "{} cannot print a tensor or assert on one", what);
  }
  return result;
}

Object call_external(const Arguments& in) {
  if (!in[0].is<std::string>() || to_string(in[0]).empty()) {
    fail_expected("the kernel's name", in[0]);
  }
  Values arguments;
  Objects tensors;
  for (const Object& argument : in[2].to_list()) {
    tensors.push_back(make_tensor(arguments.emplace_back(in.tracer.to_value(argument))));
  }
  const std::int64_t function = add_definition(in, to_string(in[0]), arguments);
  const Value defined = in.tracer.to_value(in.call(in[1], tensors));
  Node node{.op = Op::External,
            .type = defined.type(),
            .shape = defined.shape(),
            .inputs = {defined.id()},
            .numbers = {function}};
  for (const Value argument : arguments) {
    node.inputs.push_back(argument.id());
  }
  return make_tensor(defined.graph().add(std::move(node)));
}

}  // namespace tape::compiler
