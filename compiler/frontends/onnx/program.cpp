// An ONNX model as a whole program.
#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include "compiler/frontends/importing/narrowing.h"
#include "compiler/frontends/onnx/entry_points.h"
#include "compiler/frontends/onnx/importer.h"
#include "compiler/frontends/onnx/packed_weights.h"
#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// Before this version every initializer had to be listed as an input.
constexpr std::int64_t kFirstIrWithDefaults = 4;

std::string dimension_name(const onnx::Port& input, std::size_t axis) {
  const auto& name = std::get<std::string>((*input.shape)[axis]);
  return name.empty() ? fmt::format("{}.{}", input.name, axis) : name;
}

std::string unused_name(std::string name, std::set<std::string>& taken) {
  while (!taken.insert(name).second) {
    name += "_";
  }
  return name;
}

/// Tracing shows which dimensions follow from others, and which initializers give shapes. It is repeated with
/// that knowledge until it shows nothing new.
class ProgramImport {
 public:
  ProgramImport(const onnx::Model& model, const std::string& path, const SourceOptions& options)
      : model_(model), file_(std::filesystem::path(path).filename().string()), options_(options) {
    for (const auto& [name, tensor] : model.graph.initializers) {
      initializers_.emplace(name, tensor);
    }
  }

  Model run() {
    while (true) {
      Tracer tracer;
      Interpreter interpreter(tracer, {});
      interpreter.load_prelude();
      Importer importer(interpreter, tracer, model_, file_);
      importer.knowledge().equations.allow_stretching(yielding_);
      if (numbers_.empty()) {
        find_dimensions();
      }
      try {
        trace(tracer, importer);
      } catch (const Error&) {
        if (!learn(importer.knowledge())) {
          throw;
        }
        continue;
      }
      if (!learn(importer.knowledge())) {
        return std::move(tracer.model());
      }
    }
  }

 private:
  void find_dimensions() {
    std::vector<std::string> inputs;
    for (const onnx::Port& input : model_.graph.inputs) {
      inputs.push_back(input.name);
      for (std::size_t axis = 0;
           input.shape && !initializers_.contains(input.name) && axis < input.shape->size(); ++axis) {
        if (std::holds_alternative<std::string>((*input.shape)[axis])) {
          add_dimension(input, axis);
        }
      }
    }
    std::vector<std::string> names;
    std::ranges::transform(symbols_, std::back_inserter(names), &Symbol::name);
    check_names(options_.constant_inputs, inputs, "input");
    check_names(options_.bounds, names, "dynamic dimension");
    names.emplace_back("precision");
    check_names(options_.settings, names, "setting");
  }

  void add_dimension(const onnx::Port& input, std::size_t axis) {
    const std::string name = dimension_name(input, axis);
    if (numbers_.try_emplace(name, symbols_.size()).second) {
      symbols_.push_back(
          {name, 0, options_.bounds.contains(name) ? options_.bounds.at(name) : kDefaultOnnxBound});
    }
    const auto constant = options_.constant_inputs.find(input.name);
    if (options_.settings.contains(name)) {
      const std::string& text = options_.settings.at(name);
      std::int64_t size = -1;
      if (std::from_chars(text.data(), text.data() + text.size(), size).ptr != text.data() + text.size() ||
          size < 0) {
        fail(ErrorCode::BadInput, "the dimension '{}' must be set to a size, not to '{}'", name, text);
      }
      solved_[numbers_.at(name)] = size;
    } else if (constant != options_.constant_inputs.end() && axis < constant->second.shape().size()) {
      solved_.emplace(numbers_.at(name), constant->second.shape()[axis]);
    }
  }

  template <typename Given>
  static void check_names(const Given& given, const std::vector<std::string>& known, std::string_view kind) {
    for (const auto& entry : given) {
      if (std::ranges::count(known, entry.first) == 0) {
        fail(ErrorCode::BadInput, "the model has no {} '{}' (it has {}){}", kind, entry.first,
             known.empty() ? "none" : join(known), suggestion(entry.first, known));
      }
    }
  }

  bool learn(const ShapeKnowledge& knowledge) {
    for (const std::size_t variable : knowledge.shaping_variables) {
      shaping_.insert(variable_names_.at(variable));
    }
    const bool solved = knowledge.equations.solve(solved_);
    const bool yields =
        std::exchange(yielding_, knowledge.equations.yielding()) != knowledge.equations.yielding();
    return solved || tighten(knowledge.equations.limits()) || yields || !knowledge.shaping_variables.empty();
  }

  bool tighten(const std::map<SymbolId, std::int64_t>& limits) {
    Substitutions tighter;
    for (const auto& [id, limit] : limits) {
      if (limit > 0 && limit < symbols_[id].upper && !options_.bounds.contains(symbols_[id].name)) {
        symbols_[id].upper = limit;
        tighter.emplace(id, Size::symbol(id, symbols_[id]));
      }
    }
    for (auto& entry : solved_) {
      entry.second = substituted(entry.second, tighter);
    }
    return !tighter.empty();
  }

  Size size_named(const std::string& name) const {
    const SymbolId id = numbers_.at(name);
    return solved_.contains(id) ? solved_.at(id) : Size::symbol(id, symbols_[id]);
  }

  Sizes shape_of(const onnx::Port& input) const {
    if (!input.shape) {
      fail(ErrorCode::BadInput,
           "the input '{}' has no declared rank; import the model in a .tl source, which gives it a shape",
           input.name);
    }
    Sizes shape;
    for (const onnx::Dimension& each : *input.shape) {
      const auto* number = std::get_if<std::int64_t>(&each);
      shape.push_back(number != nullptr ? *number : size_named(dimension_name(input, shape.size())));
    }
    return shape;
  }

  HostTensor constant_for(const onnx::Port& input) const {
    const HostTensor& given = options_.constant_inputs.find(input.name)->second;
    const bool declared = input.shape && !initializers_.contains(input.name);
    if (declared && sizes_of(given.shape()) != shape_of(input)) {
      fail(ErrorCode::BadInput, "the constant for '{}' has shape {}, but must be {}", input.name,
           tape::to_string(given.shape()), tape::to_string(shape_of(input)));
    }
    return with_context(fmt::format("the constant for '{}'", input.name),
                        [&] { return given.converted(input.type.value_or(given.type())); });
  }

  /// An initializer that is also an input is no weight, but a default that stays on the tape.
  Importer::Named declare_weights(Tracer& tracer, Importer& importer, std::set<std::string>& taken) {
    using Role = Tracer::Declaration::Role;
    std::set<std::string> inputs;
    std::set<std::string> constants = shaping_;
    std::ranges::transform(model_.graph.inputs, std::inserter(inputs, inputs.end()), &onnx::Port::name);
    std::ranges::transform(model_.graph.outputs, std::inserter(constants, constants.end()),
                           &onnx::Port::name);
    Importer::Named weights;
    variable_names_.clear();
    for (const auto& [name, tensor] : initializers_) {
      const bool is_default = inputs.contains(name) && model_.ir_version >= kFirstIrWithDefaults;
      if ((is_default || Importer::is_weight(name, tensor)) && !constants.contains(name) &&
          !options_.constant_inputs.contains(name)) {
        weights[name] =
            make_tensor(importer.declare(name, tensor, is_default ? Role::State : Role::Weight).value);
        tracer.model().variables.back().name = unused_name(name, taken);
        variable_names_.push_back(name);
      }
    }
    return weights;
  }

  void add_inputs(Graph& graph, GraphFunction& function, Importer::Named& given, ShapeKnowledge& knowledge,
                  std::set<std::string>& taken) const {
    for (const onnx::Port& input : model_.graph.inputs) {
      if (options_.constant_inputs.contains(input.name)) {
        given[input.name] = make_tensor(constant(graph, constant_for(input)));
      } else if (!initializers_.contains(input.name)) {
        if (!input.type || input.name.empty() || given.contains(input.name)) {
          fail(ErrorCode::BadInput, "the input '{}' needs a type, and a name of its own", input.name);
        }
        const Value value = graph.add({.op = Op::Input,
                                       .type = *input.type,
                                       .shape = shape_of(input),
                                       .numbers = {std::ssize(function.inputs)}});
        function.inputs.push_back(
            {unused_name(input.name, taken), BufferClass::Input, value.type(), value.shape()});
        given[input.name] = make_tensor(value);
        knowledge.inputs[value.id()] = input.name;
      }
    }
  }

  void add_outputs(GraphFunction& function, const Values& values, std::set<std::string>& taken) const {
    std::set<std::string> seen;
    for (std::size_t index = 0; const onnx::Port& output : model_.graph.outputs) {
      const Value value = values[index++];
      if (value.type() != output.type.value_or(value.type())) {
        fail(ErrorCode::BadInput, "the output '{}' is declared {}, but is {}", output.name,
             name_of(*output.type), describe(value));
      }
      if (seen.insert(output.name).second) {
        function.outputs.push_back({unused_name(output.name, taken), value.id()});
      }
    }
    if (values.empty()) {
      fail(ErrorCode::BadInput, "the model has no outputs");
    }
  }

  void trace(Tracer& tracer, Importer& importer) {
    std::set<std::string> taken = {"", kSeedName, kCounterName};
    GraphFunction function{"main"};
    tracer.model().symbols = symbols_;
    tracer.pin_location({file_, 0, 0, "input"});
    Importer::Named given = declare_weights(tracer, importer, taken);
    tracer.begin_function(false);
    for (const auto& [name, bound] : options_.bounds) {
      tracer.graph().require(bound - size_named(name), fmt::format("{} must be at most {}", name, bound));
    }
    add_inputs(tracer.graph(), function, given, importer.knowledge(), taken);
    add_outputs(function, importer.run(std::move(given)), taken);
    tracer.model().functions.push_back(tracer.end_function(std::move(function)));
  }

  const onnx::Model& model_;
  std::string file_;
  const SourceOptions& options_;
  NamedTensors initializers_;
  std::vector<Symbol> symbols_;
  std::map<std::string, SymbolId> numbers_;
  Substitutions solved_;
  Yielding yielding_;
  /// The initializers whose values give shapes, and the one that each variable of the last trace stands for.
  std::set<std::string> shaping_;
  std::vector<std::string> variable_names_;
};

DType precision_of(const SourceOptions& options) {
  const auto setting = options.settings.find("precision");
  const std::optional<DType> type =
      setting == options.settings.end() ? DType::F32 : dtype_named(setting->second);
  if (!type || compute_type(*type) != DType::F32) {
    fail(ErrorCode::BadInput, "the precision is f32, f16 or bf16, not '{}'", setting->second);
  }
  return *type;
}

}  // namespace

bool looks_like_onnx(const std::string& path, const SharedBytes& file) {
  return path.ends_with(".onnx") || file.text().starts_with('\x08');
}

Model trace_onnx(const std::string& path, const SharedBytes& file, const SourceOptions& options) {
  return with_context(path, [&] {
    const DType precision = precision_of(options);
    const onnx::Model source = with_packed_weights(onnx::decode_model(file, path));
    Model model = ProgramImport(source, path, options).run();
    if (precision != DType::F32) {
      narrow_model(model, precision);
    }
    return model;
  });
}

std::vector<std::string> supported_onnx_ops() {
  Tracer tracer;
  Interpreter interpreter(tracer, {});
  interpreter.load_prelude();
  return Rules(interpreter, {}).ops();
}

}  // namespace tape::compiler
