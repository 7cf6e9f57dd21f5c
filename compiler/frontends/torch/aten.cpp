#include "compiler/frontends/torch/aten.h"

#include "compiler/frontends/importing/patterns.h"
#include "compiler/frontends/importing/rule_builtins.h"
#include "compiler/frontends/onnx/rules.h"
#include "compiler/frontends/torch/rule_files.h"
#include "compiler/passes/autodiff.h"

namespace tape::compiler {
namespace {

constexpr std::string_view kRulePrefix = "aten_";

class AtenRules {
 public:
  explicit AtenRules(Interpreter& interpreter)
      : onnx_(interpreter, rule_builtins(knowledge_)), scope_(interpreter.new_scope(&onnx_.scope())) {
    scope_.bind("_alias", interpreter.define({"_alias", "x", [](const Arguments& in) {
                                                return make_tensor(alias(in.tensor(0)));
                                              }}));
    for (const auto& [name, text] : aten_rule_files()) {
      interpreter.execute(interpreter.parse({fmt::format("<torch/{}>", name), std::string(text), true}),
                          scope_);
    }
  }

  const Object& function(std::string_view name) const { return *scope_.find(name); }

  std::map<std::string, Closure> rules() const {
    std::map<std::string, Closure> found;
    for (const std::string& name : scope_.names()) {
      if (name.starts_with(kRulePrefix)) {
        found.emplace(name.substr(kRulePrefix.size()), *function(name).as<Closure>());
      }
    }
    return found;
  }

  Object node(const Arguments& in) const {
    const Location place{to_string(in[0]), static_cast<std::uint32_t>(in[1].to_integer()), 0,
                         to_string(in[2])};
    const std::optional<LocationId> outer = in.tracer.pin_location(place);
    Object result = with_context(fmt::format("{}, at {}:{}", place.op, place.file, place.line), [&] {
      return refined(in, in.call(function("_conformed"), {in.call(in[3], {}), in[4]}));
    });
    in.tracer.unpin_location(outer);
    return result;
  }

 private:
  /// A result as later nodes see it: as one layer, if it ends one that the module spelt out.
  Object refined(const Arguments& in, const Object& result) const {
    if (!result.is<Tensor>()) {
      return result;
    }
    Value value = in.tracer.to_value(result);
    // The interpreter sets a result apart from an equal argument, which would hide a pattern.
    while (value.node().op == Op::Reshape && value.input().shape() == value.shape()) {
      value = value.input();
    }
    const std::optional<RecoveredLayer> layer = recover_layer(value);
    return layer ? in.call(function(layer->function), layer->arguments) : make_tensor(value);
  }

  ShapeKnowledge knowledge_;
  Rules onnx_;
  Scope& scope_;
};

}  // namespace

Object aten_module(Interpreter& interpreter) {
  const auto rules = std::make_shared<AtenRules>(interpreter);
  Scope& fields = interpreter.new_scope(nullptr);
  for (const auto& [name, rule] : rules->rules()) {
    fields.bind(name, {rule});
  }
  fields.bind("node", interpreter.define({"node", "file, line, label, function, expected",
                                          [rules](const Arguments& in) { return rules->node(in); }}));
  fields.bind("require", rules->function("_require"));
  fields.bind("size", rules->function("_size"));
  return {Instance{nullptr, &fields}};
}

std::string aten_signatures() {
  Tracer tracer;
  Interpreter interpreter(tracer, {});
  interpreter.load_prelude();
  return join(AtenRules(interpreter).rules(), "\n", [](const auto& entry) {
    return entry.first + join(entry.second.definition->parameters, "", [](const Parameter& parameter) {
             return " " + parameter.name + (parameter.default_value.absent() ? "" : "?");
           });
  });
}

}  // namespace tape::compiler
