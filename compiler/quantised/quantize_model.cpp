#include "compiler/quantised/quantize_model.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "base/quantised/quantizer.h"
#include "compiler/quantised/decoding.h"
#include "compiler/quantised/matrix_uses.h"
#include "ops/weights.h"

namespace tape::compiler {
namespace {

struct QuantizationRule {
  /// Empty for a rule that takes every weight but an adapter's, which are few and small.
  std::string pattern;
  std::optional<QuantizationScheme> scheme;

  bool matches(const std::string& name) const {
    return pattern.empty() ? name.find("lora_") == std::string::npos
                           : fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  }
};

std::vector<QuantizationRule> parse_quantization_rules(std::string_view text) {
  const auto trimmed = [](std::string_view part) {
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    return part.substr(0, part.find_last_not_of(' ') + 1);
  };
  std::vector<QuantizationRule> rules;
  for (std::size_t start = 0; start < text.size();) {
    const std::string_view rule = text.substr(start, text.find(',', start) - start);
    start += rule.size() + 1;
    const std::size_t sign = rule.rfind('=');
    const std::string_view scheme = trimmed(rule.substr(sign + 1));
    rules.push_back({std::string(sign == std::string_view::npos ? "" : trimmed(rule.substr(0, sign))),
                     scheme == "none" ? std::nullopt : std::optional(QuantizationScheme::named(scheme))});
  }
  return rules;
}

struct MatrixUse {
  /// Set by the first product that reads it: whether that sums along its first axis.
  std::optional<bool> transposed;
  bool is_table = false;
  bool is_assigned = false;
};

struct VariableView {
  std::int64_t variable;
  bool flipped;
};

/// `captured` has the variables that a body's inputs show, by their numbers.
void note_matrix_uses(GraphFunction function, const std::map<std::int64_t, VariableView>& captured,
                      std::vector<MatrixUse>& uses) {
  const auto view_of = [&](NodeId id) -> std::optional<VariableView> {
    const auto [matrix, flipped] = source_of_matrix(function.graph.at(id));
    const Node& node = matrix.node();
    if (node.op == Op::Input && captured.contains(node.numbers[0])) {
      const VariableView& outer = captured.at(node.numbers[0]);
      return VariableView{outer.variable, outer.flipped != flipped};
    }
    return node.op == Op::Variable && matrix.rank() == 2
               ? std::optional(VariableView{node.numbers[0], flipped})
               : std::nullopt;
  };
  for (const Node& node : function.graph.nodes) {
    std::map<std::int64_t, VariableView> passed;
    for (std::size_t number = 0; number < node.inputs.size(); ++number) {
      const std::optional<VariableView> view = view_of(node.inputs[number]);
      if (!view) {
        continue;
      }
      MatrixUse& use = uses[view->variable];
      if (node.op == Op::Matmul && !use.transposed) {
        use.transposed = view->flipped != (number == 1);
      }
      use.is_table = use.is_table || (node.op == Op::Gather && number == 0);
      if (number >= first_captured_input(node)) {
        passed.emplace(number, *view);
      }
    }
    for (const auto& body : std::span(node.bodies).first(passed.empty() ? 0 : node.bodies.size())) {
      note_matrix_uses(*body, passed, uses);
    }
  }
  std::ranges::for_each(function.updates,
                        [&](const auto& update) { uses[update.variable].is_assigned = true; });
}

class EncodingChooser {
 public:
  EncodingChooser(const Model& model, std::string_view rules, const NamedTensors& weights)
      : model_(model),
        rules_(parse_quantization_rules(rules)),
        in_file_(stored_encodings(model.variables, weights)),
        uses_(model.variables.size()) {}

  /// By variable.
  std::map<std::int64_t, WeightEncoding> run() {
    std::map<std::int64_t, WeightEncoding> chosen;
    if (rules_.empty() && in_file_.empty()) {
      return chosen;
    }
    for (const GraphFunction& function : model_.functions) {
      note_matrix_uses(function, {}, uses_);
    }
    for (std::size_t number = 0; number < uses_.size(); ++number) {
      if (const std::optional<WeightEncoding> encoding =
              encoding_for(model_.variables[number], uses_[number])) {
        chosen.emplace(number, *encoding);
      }
    }
    std::ranges::for_each(rules_, [&](const QuantizationRule& rule) { check_used(rule); });
    return chosen;
  }

 private:
  std::optional<WeightEncoding> encoding_for(const Buffer& variable, const MatrixUse& use) {
    if (!is_float(variable.type) || use.is_assigned) {
      return std::nullopt;
    }
    const Shape shape = evaluate(variable.shape);
    const std::optional<WeightEncoding> wanted =
        variable.parameter && use.transposed ? by_rules(variable, shape, use) : std::nullopt;
    const auto stored = in_file_.find(variable.name);
    if (stored == in_file_.end() || stored->second.shape() != shape) {
      return wanted;
    }
    if (wanted && *wanted != stored->second) {
      fail(ErrorCode::BadInput,
           "'{}' is quantised already, as '{}', and rounding it again would lose more; start from float "
           "weights, or leave it out with PATTERN=none",
           variable.name, to_string(stored->second));
    }
    return stored->second;
  }

  std::optional<WeightEncoding> by_rules(const Buffer& variable, const Shape& shape, const MatrixUse& use) {
    std::optional<QuantizationScheme> scheme;
    for (const QuantizationRule& rule : rules_) {
      scheme = rule.matches(variable.name) ? rule.scheme : scheme;
      // A table that is also a product's weight is a tied head, whose error reaches the logits directly.
      if (scheme && rule.pattern.empty() && use.is_table && scheme->bits < 8) {
        scheme = QuantizationScheme::named("int8");
      }
    }
    if (count_of(shape) == 0) {
      return std::nullopt;
    }
    const WeightEncoding encoding =
        scheme.value_or(QuantizationScheme{4}).encoding_for(shape, use.transposed == true);
    // Padding makes a very thin matrix larger than its floats.
    if (4 * encoding.words() >= bytes_of(variable.type, shape)) {
      return std::nullopt;
    }
    eligible_.push_back(variable.name);
    return scheme ? std::optional(encoding) : std::nullopt;
  }

  void check_used(const QuantizationRule& rule) const {
    if (eligible_.empty()) {
      fail(ErrorCode::BadInput,
           "there is nothing to quantise: no product reads a parameter that is a matrix, is never assigned, "
           "and would shrink");
    }
    const auto is_named = [&](const Buffer& variable) { return rule.matches(variable.name); };
    if (rule.scheme ? std::ranges::none_of(eligible_, [&](const auto& name) { return rule.matches(name); })
                    : std::ranges::none_of(model_.variables, is_named)) {
      fail(ErrorCode::BadInput, "the pattern {} matches no weight that can be quantised; there are {:.300}",
           quote(rule.pattern), join(eligible_));
    }
  }

  const Model& model_;
  std::vector<QuantizationRule> rules_;
  std::map<std::string, WeightEncoding> in_file_;
  std::vector<MatrixUse> uses_;
  std::vector<std::string> eligible_;
};

/// A draw stays one, and is quantised as the tape is loaded.
void pack_variable(Buffer& variable, const WeightEncoding& encoding) {
  Fill& fill = variable.fill;
  if (fill.kind == FillKind::Value) {
    fill = {FillKind::Data, HostTensor::full(encoding.shape(), {variable.type, fill.value})};
  }
  if (!can_quantize_to(encoding)) {
    fill = {};
  } else if (fill.kind == FillKind::Data) {
    fill.data =
        with_context(fmt::format("'{}'", variable.name), [&] { return quantize(fill.data, encoding); });
  }
  variable.type = DType::U32;
  variable.shape = {encoding.words()};
  variable.encoding = to_string(encoding);
}

}  // namespace

Model quantize_model(Model model, std::string_view rules, const NamedTensors& weights) {
  const std::map<std::int64_t, WeightEncoding> chosen = EncodingChooser(model, rules, weights).run();
  if (chosen.empty()) {
    return model;
  }
  for (const auto& [number, encoding] : chosen) {
    pack_variable(model.variables[number], encoding);
  }
  for (GraphFunction& function : model.functions) {
    function = rewritten(function, [&](Graph& graph, Node node) {
      if (node.op != Op::Variable || !chosen.contains(node.numbers[0])) {
        return graph.add(std::move(node));
      }
      const WeightEncoding& encoding = chosen.at(node.numbers[0]);
      const DType type = std::exchange(node.type, DType::U32);
      node.shape = {encoding.words()};
      return cast(dequantized(graph.add(std::move(node)), encoding), type);
    });
  }
  return model;
}

}  // namespace tape::compiler
