#include "compiler/frontends/onnx/importer.h"

#include <algorithm>
#include <utility>

#include "base/quantised/weight_encoding.h"
#include "compiler/frontends/importing/patterns.h"
#include "compiler/frontends/onnx/support.h"
#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

constexpr int kMaxGraphDepth = 64;
constexpr std::int64_t kMaxNodesRun = 1'000'000;
/// Results of up to this many elements are worked out as soon as they are made, if they can be.
constexpr std::int64_t kMaxFoldedEarly = 16;

template <typename Kind, typename Items>
Object list_of(const Items& items) {
  Objects objects;
  std::ranges::transform(items, std::back_inserter(objects),
                         [](const auto& item) { return Object{Kind(item)}; });
  return make_list(std::move(objects));
}

/// A constant or a dimension with the elements of `like`, or else `like`.
Value rebuilt(Value like, const KnownTensor& known) {
  HostTensor tensor(like.type(), evaluate(like.shape()));
  for (std::int64_t index = 0; const KnownElement& element : known.elements) {
    if (const auto* fraction = std::get_if<Fraction>(&element)) {
      const bool is_size = tensor.count() == 1 && is_integer(like.type());
      return is_size ? reshape(cast(dimension(like.graph(), fraction->numerator), like.type()), like.shape())
                     : like;
    }
    tensor.set(index++, std::get<Scalar>(element));
  }
  return constant(like.graph(), std::move(tensor));
}

}  // namespace

Importer::Importer(Interpreter& interpreter, Tracer& tracer, const onnx::Model& model, std::string file)
    : interpreter_(interpreter),
      tracer_(tracer),
      model_(model),
      file_(std::move(file)),
      rules_(interpreter, rule_builtins(knowledge_)) {
  check_supported(model, rules_);
}

bool Importer::is_weight(const std::string& name, const HostTensor& tensor) {
  return !name.empty() && !tensor.shape().empty() &&
         tensor.count() > (is_float(tensor.type()) ? 0 : kMaxFoldedEarly);
}

Tensor Importer::declare(const std::string& name, const HostTensor& tensor, Tracer::Declaration::Role role) {
  Tensor variable = tracer_.declare(tensor, {role, {}, name});
  if (const std::optional<WeightEncoding> encoding = encoding_of(tensor)) {
    tracer_.model().variables.back().encoding = to_string(*encoding);
  }
  knowledge_.values.add_variable(*variable.variable, tensor);
  return variable;
}

Values Importer::run(Named given) {
  caller_ = interpreter_.place();
  const Named no_references;
  Values outputs;
  for (const Object& output : run(model_.graph, {nullptr, model_.opset, &no_references, std::move(given)})) {
    if (!output.is<Tensor>()) {
      fail(ErrorCode::BadInput, "the output '{}' is not a tensor", model_.graph.outputs[outputs.size()].name);
    }
    outputs.push_back(tracer_.to_value(output));
  }
  return outputs;
}

const Object& Importer::Frame::find(const std::string& name) const {
  for (const Frame* frame = this; frame != nullptr; frame = frame->outer) {
    if (const auto found = frame->values.find(name); found != frame->values.end()) {
      return found->second;
    }
  }
  fail(ErrorCode::BadInput, "'{}' is not an input, an initializer or the output of an earlier node", name);
}

Objects Importer::run(const onnx::Graph& graph, Frame frame) {
  if (++depth_ > kMaxGraphDepth) {
    fail(ErrorCode::BadInput, "functions and subgraphs are nested more than {} deep", kMaxGraphDepth);
  }
  for (const auto& [name, tensor] : graph.initializers) {
    if (!frame.values.contains(name)) {
      frame.values.emplace(name, make_tensor(constant(tracer_.graph(), tensor)));
    }
  }
  for (const onnx::Node& node : graph.nodes) {
    const std::optional<LocationId> outer =
        tracer_.pin_location({fmt::format("{}, node '{}'", file_, node.name), 0, 0, node.op});
    with_context(fmt::format("node '{}' ({})", node.name, node.op), [&] {
      const Objects outputs = run(node, frame);
      for (std::size_t index = 0; index < node.outputs.size(); ++index) {
        const std::string& name = node.outputs[index];
        if (!name.empty() && index >= outputs.size()) {
          fail(ErrorCode::BadInput, "it has no output number {} to call '{}'", index + 1, name);
        }
        if (!name.empty() && !frame.values.emplace(name, refined(outputs[index])).second) {
          fail(ErrorCode::BadInput, "'{}' is already the name of another value", name);
        }
      }
    });
    tracer_.unpin_location(outer);
  }
  Objects outputs;
  for (const onnx::Port& output : graph.outputs) {
    outputs.push_back(frame.find(output.name));
  }
  --depth_;
  return outputs;
}

Objects Importer::run(const onnx::Node& node, const Frame& frame) {
  if (++nodes_run_ > kMaxNodesRun) {
    fail(ErrorCode::BadInput, "the model has more than {} nodes, once its functions and loops are expanded",
         kMaxNodesRun);
  }
  Objects inputs;
  for (const std::string& name : node.inputs) {
    inputs.push_back(name.empty() ? Object() : frame.find(name));
  }
  Named attributes;
  for (const auto& [name, attribute] : node.attributes) {
    if (Object object = object_of(attribute, frame); !object.is<None>()) {
      attributes.emplace(name, std::move(object));
    }
  }
  if (const auto function = model_.functions.find(node.op); function != model_.functions.end()) {
    return call(function->second, inputs, std::move(attributes));
  }
  const Closure* rule = rules_.find(node.op, frame.opset);
  if (rule == nullptr) {
    fail(ErrorCode::BadInput, "this op is not supported");
  }
  return call(*rule, std::move(inputs), attributes, node.outputs.size());
}

Objects Importer::call(const onnx::Function& function, const Objects& inputs, Named attributes) {
  const std::vector<onnx::Port>& ports = function.body.inputs;
  if (inputs.size() > ports.size()) {
    fail(ErrorCode::BadInput, "it has {} inputs, and the function takes {}", inputs.size(), ports.size());
  }
  Frame frame{nullptr, function.opset, &attributes, {}};
  for (const auto& [name, attribute] : function.defaults) {
    attributes.emplace(name, object_of(attribute, frame));
  }
  for (std::size_t index = 0; index < ports.size(); ++index) {
    frame.values[ports[index].name] = index < inputs.size() ? inputs[index] : Object();
  }
  return run(function.body, frame);
}

Objects Importer::call(const Closure& rule, Objects inputs, const Named& attributes, std::size_t outputs) {
  const std::vector<Parameter>& parameters = rule.definition->parameters;
  // Exporters write empty names for optional inputs that are newer than a rule.
  const auto most = static_cast<std::size_t>(std::ranges::count_if(parameters, Rules::is_input));
  while (inputs.size() > most && inputs.back().is<None>()) {
    inputs.pop_back();
  }
  if (inputs.size() > most && std::ranges::none_of(parameters, &Parameter::variadic)) {
    fail(ErrorCode::BadInput, "it has {} inputs, and takes at most {} in this opset", inputs.size(), most);
  }
  Interpreter::Passed passed{std::move(inputs), {}};
  for (const auto& [name, value] : attributes) {
    passed.named.emplace_back(Rules::parameter_for(name), value);
  }
  if (std::ranges::count(parameters, "outputs", &Parameter::name) > 0) {
    passed.named.emplace_back("outputs", Object{Size(static_cast<std::int64_t>(outputs))});
  }
  const Object result = interpreter_.call(Object{rule}, std::move(passed), caller_);
  return result.is<List>() ? result.to_list() : Objects{result};
}

/// A function that takes a list of the graph's inputs, and gives one of its outputs.
Object Importer::subgraph(const onnx::Graph& graph, const Frame& frame) {
  return interpreter_.define({"subgraph", "inputs", [this, &graph, &frame](const Arguments& in) {
                                const Objects& inputs = in[0].to_list();
                                if (inputs.size() != graph.inputs.size()) {
                                  fail(ErrorCode::BadInput, "its subgraph must take {} inputs, not {}",
                                       inputs.size(), graph.inputs.size());
                                }
                                Frame inner{&frame, frame.opset, frame.references, {}};
                                for (std::size_t index = 0; index < inputs.size(); ++index) {
                                  inner.values[graph.inputs[index].name] = inputs[index];
                                }
                                return make_list(run(graph, std::move(inner)));
                              }});
}

Object Importer::object_of(const onnx::Attribute& attribute, const Frame& frame) {
  return std::visit(
      Overloaded{
          [](std::monostate) { return Object(); },
          [](std::int64_t integer) { return Object{Size(integer)}; },
          [](double real) { return Object{real}; },
          [](const std::string& text) { return Object{text}; },
          [](const std::vector<std::int64_t>& integers) { return list_of<Size>(integers); },
          [](const std::vector<double>& reals) { return list_of<double>(reals); },
          [](const std::vector<std::string>& texts) { return list_of<std::string>(texts); },
          [&](const HostTensor& tensor) { return make_tensor(constant(tracer_.graph(), tensor)); },
          [&](const std::shared_ptr<const onnx::Graph>& graph) { return subgraph(*graph, frame); },
          [&](const onnx::Reference& reference) {
            const auto found = frame.references->find(reference.name);
            return found == frame.references->end() ? Object() : found->second;
          },
      },
      attribute);
}

/// An output as later nodes see it: folded if it is small and known, and as one layer if it ends one.
Object Importer::refined(const Object& output) {
  if (output.is<List>()) {
    Objects items;
    for (const Object& item : output.to_list()) {
      items.push_back(make_tensor(tracer_.to_value(item)));
    }
    return make_list(std::move(items));
  }
  if (output.is<None>()) {
    return output;
  }
  const Value value = tracer_.to_value(output);
  if (!value.node().inputs.empty() && is_static(value.shape()) &&
      value.node().count().constant() <= kMaxFoldedEarly) {
    if (const std::optional<KnownTensor>& known = knowledge_.values.of(value);
        known && known->variables.empty()) {
      return make_tensor(rebuilt(value, *known));
    }
  }
  if (std::optional<RecoveredLayer> layer = recover_layer(value)) {
    return interpreter_.call(rules_.function(layer->function), {std::move(layer->arguments)}, caller_);
  }
  return make_tensor(value);
}

}  // namespace tape::compiler
