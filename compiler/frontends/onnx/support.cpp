#include "compiler/frontends/onnx/support.h"

#include <algorithm>
#include <set>

namespace tape::compiler {
namespace {

constexpr std::size_t kMaxUsersNamed = 8;
constexpr std::array<std::string_view, 7> kTypeAttributes = {
    "to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type"};

class SupportChecker {
 public:
  SupportChecker(const onnx::Model& model, const Rules& rules)
      : model_(model), rules_(rules), found_(model.unsupported) {}

  onnx::Unsupported run() {
    check(model_.graph, model_.opset);
    while (!pending_.empty()) {
      const onnx::Function& function = *pending_.back();
      pending_.pop_back();
      check(function.body, function.opset);
    }
    return found_;
  }

 private:
  void check(const onnx::Graph& graph, std::int64_t opset) {
    for (const onnx::Node& node : graph.nodes) {
      for (const std::string& problem : problems_of(node, opset)) {
        found_[problem].push_back(fmt::format("node '{}'", node.name));
      }
      for (const auto& entry : node.attributes) {
        if (const auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&entry.second)) {
          check(**body, opset);
        }
      }
    }
  }

  std::vector<std::string> problems_of(const onnx::Node& node, std::int64_t opset) {
    if (const auto function = model_.functions.find(node.op); function != model_.functions.end()) {
      if (called_.insert(node.op).second) {
        pending_.push_back(&function->second);
      }
      return {};
    }
    if (node.op.find("::") == std::string::npos && (opset < onnx::kFirstOpset || opset > onnx::kLastOpset)) {
      return {fmt::format("{} (Tape has opsets {} to {})",
                          opset == 0 ? "ops with no opset" : fmt::format("opset {}", opset),
                          onnx::kFirstOpset, onnx::kLastOpset)};
    }
    const Closure* rule = rules_.find(node.op, opset);
    return rule == nullptr ? std::vector{"the op " + node.op}
                           : attribute_problems(node, rule->definition->parameters, opset);
  }

  static std::vector<std::string> attribute_problems(const onnx::Node& node,
                                                     const std::vector<Parameter>& parameters,
                                                     std::int64_t opset) {
    std::vector<std::string> problems;
    for (const auto& [name, value] : node.attributes) {
      const auto parameter = std::ranges::find(parameters, Rules::parameter_for(name), &Parameter::name);
      const auto* code = std::get_if<std::int64_t>(&value);
      if (parameter == parameters.end() || Rules::is_input(*parameter) || name == "outputs") {
        problems.push_back(fmt::format("the attribute '{}' of {} in opset {}", name, node.op, opset));
      } else if (code != nullptr && *code != 0 && std::ranges::count(kTypeAttributes, name) > 0 &&
                 !onnx::type_with_code(*code)) {
        problems.push_back("the type " + onnx::name_of_type(*code));
      }
    }
    return problems;
  }

  const onnx::Model& model_;
  const Rules& rules_;
  onnx::Unsupported found_;
  std::set<std::string> called_;
  std::vector<const onnx::Function*> pending_;
};

}  // namespace

void check_supported(const onnx::Model& model, const Rules& rules) {
  std::string lines;
  for (const auto& [problem, users] : SupportChecker(model, rules).run()) {
    const std::size_t named = std::min(users.size(), kMaxUsersNamed);
    lines += fmt::format("\n  {}: {}{}", problem, join(std::span(users).first(named)),
                         named < users.size() ? fmt::format(" and {} more", users.size() - named) : "");
  }
  if (!lines.empty()) {
    fail(ErrorCode::BadInput, "the model uses what is not supported:{}", lines);
  }
}

}  // namespace tape::compiler
