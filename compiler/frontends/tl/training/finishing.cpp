#include "compiler/frontends/tl/training/finishing.h"

#include <algorithm>
#include <set>

#include "ops/adapters.h"
#include "ops/weights.h"

namespace tape::compiler {
namespace {

/// The variables that a product, a composite or a body reads, directly or through views and casts.
std::set<std::string> multiplied_variables(const Model& model, const Graph& graph) {
  std::set<std::string> names;
  for (const Node& node : graph.nodes) {
    for (NodeId id : node.op == Op::Matmul || node.has_results() ? node.inputs : std::vector<NodeId>()) {
      while (graph.nodes[id].is_view() || graph.nodes[id].op == Op::Cast || graph.nodes[id].op == Op::Copy) {
        id = graph.nodes[id].inputs[0];
      }
      if (graph.nodes[id].op == Op::Variable) {
        names.insert(model.variables[graph.nodes[id].numbers[0]].name);
      }
    }
  }
  return names;
}

}  // namespace

void add_rates_function(Interpreter& interpreter, Tracer& tracer) {
  Model& model = tracer.model();
  if (tracer.rates().empty() ||
      std::ranges::count(model.functions, "train_step", &GraphFunction::name) == 0) {
    return;
  }
  GraphFunction function{.name = std::string(kRatesFunction), .internal = true};
  tracer.begin_function(true);
  for (const auto& [lr, rate] : tracer.rates()) {
    const Object value = interpreter.call(rate, {}, interpreter.place());
    const std::string name = model.variables[live_variable(&lr).value_or(0)].name;
    function.outputs.push_back({name + std::string(kScheduledSuffix), tracer.to_value(value).id()});
  }
  model.functions.push_back(tracer.extracted(std::move(function)));
}

void check_adapters_apply(const Model& model) {
  if (!model.metadata.contains(std::string(kLoraKey))) {
    return;
  }
  for (const GraphFunction& function : model.functions) {
    const std::set<std::string> multiplied = multiplied_variables(model, function.graph);
    for (const Buffer& variable : model.variables) {
      const std::optional<std::string> layer = adapted_layer(variable.name);
      if (layer && multiplied.contains(*layer + ".weight") && !multiplied.contains(variable.name)) {
        fail(ErrorCode::BadInput,
             "{} multiplies by {}.weight without calling that layer, so its adapter would have no effect",
             function.name, *layer);
      }
    }
  }
}

}  // namespace tape::compiler
