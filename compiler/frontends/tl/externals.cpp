// The builtin external(), which calls a kernel of the host's.
#include "compiler/frontends/tl/builtins.h"
#include "compiler/graph/builder.h"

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
  const NodeId result = in.tracer.to_value(in.call(in[1], inputs)).id();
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

}  // namespace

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
