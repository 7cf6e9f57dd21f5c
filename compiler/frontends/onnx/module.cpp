// An ONNX model as a module of a .tl program.
#include <algorithm>
#include <filesystem>

#include "compiler/frontends/onnx/entry_points.h"
#include "compiler/frontends/onnx/importer.h"
#include "compiler/frontends/onnx/packed_weights.h"
#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// The values that ops take as statistics, scales or tables, and that training must leave alone.
std::set<std::string> untrained_names(const onnx::Graph& graph) {
  static const std::map<std::string, std::size_t> kFirstUntrainedInput = {
      {"BatchNormalization", 3}, {"Resize", 1},          {"Upsample", 1}, {"QuantizeLinear", 1},
      {"DequantizeLinear", 1},   {"RotaryEmbedding", 1}, {"OneHot", 1}};
  std::set<std::string> names;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto entry = kFirstUntrainedInput.find(node->op);
    const bool passes_on =
        node->op == "Identity" && !node->outputs.empty() && names.contains(node->outputs[0]);
    const std::size_t first = passes_on                             ? 0
                              : entry == kFirstUntrainedInput.end() ? node->inputs.size()
                                                                    : entry->second;
    names.insert(node->inputs.begin() + static_cast<std::ptrdiff_t>(std::min(first, node->inputs.size())),
                 node->inputs.end());
  }
  return names;
}

/// The values that some op other than arithmetic and comparison takes, as a layer takes its weights.
std::set<std::string> layer_operands(const onnx::Graph& graph) {
  static const std::set<std::string> kElementWise = {"Add", "Sub",  "Mul",   "Div",     "Pow",  "Sqrt", "Min",
                                                     "Max", "Clip", "Where", "Greater", "Less", "Equal"};
  std::set<std::string> names;
  for (const onnx::Node& node : graph.nodes) {
    if (!kElementWise.contains(node.op)) {
      names.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  return names;
}

/// Tells a model's parameters from the scales, masks and tables that exporters store in the same way.
class Trainable {
 public:
  explicit Trainable(const onnx::Graph& graph) : graph_(graph) {}

  bool operator()(const std::string& name, const HostTensor& tensor) const {
    if (!is_float(tensor.type()) || untrained_.contains(name)) {
      return false;
    }
    if (const auto said = graph_.is_parameter.find(name); said != graph_.is_parameter.end()) {
      return said->second;
    }
    // An exporter makes up such names for what it folds, whether from constants or from a layer's weights.
    const bool is_made_up =
        name.starts_with("val_") || (name.starts_with('/') && name.find("_output_") != std::string::npos);
    return !is_made_up || of_layers_.contains(name);
  }

 private:
  const onnx::Graph& graph_;
  std::set<std::string> untrained_ = untrained_names(graph_);
  std::set<std::string> of_layers_ = layer_operands(graph_);
};

class ImportedModule {
 public:
  ImportedModule(Interpreter& interpreter, Tracer& tracer, const std::string& path, const SharedBytes& file)
      : source_{path, ""},
        definition_{std::filesystem::path(path).filename().string(), {&source_}, true},
        model_(with_packed_weights(onnx::decode_model(file, path))),
        importer_(interpreter, tracer, model_, definition_.name),
        fields_(interpreter.new_scope(&interpreter.new_scope(nullptr))) {
    using Role = Tracer::Declaration::Role;
    const Trainable is_trained(model_.graph);
    std::set<std::string> initialized;
    for (const auto& [name, tensor] : model_.graph.initializers) {
      if (initialized.insert(name).second && Importer::is_weight(name, tensor)) {
        weights_[name] = {
            importer_.declare(name, tensor, is_trained(name, tensor) ? Role::Trained : Role::Weight)};
        fields_.bind(name == "forward" ? ".forward" : name, weights_[name]);
      }
    }
    std::ranges::copy_if(model_.graph.inputs, std::back_inserter(inputs_),
                         [&](const onnx::Port& input) { return !initialized.contains(input.name); });
  }

  static Object instance(const std::shared_ptr<ImportedModule>& self, Interpreter& interpreter) {
    Definition signature{"forward", {}};
    for (const onnx::Port& input : self->inputs_) {
      signature.parameters.push_back({input.name, {}});
    }
    const auto forward = [self](const Arguments& in) { return self->forward(in); };
    self->fields_.bind("forward", interpreter.define({self->definition_.name, "", forward}, signature));
    return {Instance{&self->definition_, &self->fields_}};
  }

 private:
  /// The shape may be any that the nodes accept, but the type decides what they mean.
  Object forward(const Arguments& in) {
    Importer::Named given;
    for (const auto& [name, weight] : weights_) {
      given[name] = make_tensor(in.tracer.to_value(weight));
    }
    for (std::size_t index = 0; const onnx::Port& input : inputs_) {
      const Value value = in.tracer.to_value(in[index++], input.type);
      if (value.type() != input.type.value_or(value.type()) ||
          (input.shape && std::ssize(*input.shape) != value.rank())) {
        fail(ErrorCode::BadInput, "the input '{}' must be {} with {} axes, not {}", input.name,
             name_of(input.type.value_or(value.type())),
             input.shape ? std::ssize(*input.shape) : value.rank(), describe(value));
      }
      importer_.knowledge().inputs[value.id()] = input.name;
      given[input.name] = make_tensor(value);
    }
    Objects outputs;
    std::ranges::transform(importer_.run(std::move(given)), std::back_inserter(outputs), make_tensor);
    return outputs.size() == 1 ? outputs[0] : make_list(std::move(outputs));
  }

  Source source_;
  Definition definition_;
  onnx::Model model_;
  Importer importer_;
  Scope& fields_;
  Importer::Named weights_;
  std::vector<onnx::Port> inputs_;
};

}  // namespace

Object onnx_module(Interpreter& interpreter, Tracer& tracer, const std::string& path,
                   const SharedBytes& file) {
  return with_context(path, [&] {
    return ImportedModule::instance(std::make_shared<ImportedModule>(interpreter, tracer, path, file),
                                    interpreter);
  });
}

}  // namespace tape::compiler
