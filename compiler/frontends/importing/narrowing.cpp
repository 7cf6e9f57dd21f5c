#include "compiler/frontends/importing/narrowing.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/composites/rules.h"
#include "ops/definitions/composites/layers/attention.h"

namespace tape::compiler {
namespace {

constexpr int kMaxViewDepth = 16;

/// Every node keeps its type: a narrow result is cast back to f32, and a user that is narrow looks under that
/// cast.
class Narrower {
 public:
  Narrower(const Model& model, DType type)
      : model_(model), type_(type), largest_(type == DType::F16 ? 65504 : 1e30) {}

  Value operator()(Graph& graph, Node node) {
    Values inputs;
    std::ranges::transform(node.inputs, std::back_inserter(inputs), [&](NodeId id) { return graph.at(id); });
    // A whole model is not differentiated, so it has no use for a gradient of its own.
    if (node.op == Op::Custom) {
      return inputs[0];
    }
    const DType wanted = node.type;
    if (node.op == Op::Result) {
      node.type = inputs[0].node().results[node.numbers[0]].type;
    } else if (node.op == Op::Composite && composite_gains(node, inputs)) {
      narrow_composite(node, inputs);
    } else if (node.type == DType::F32 && gains(node, inputs)) {
      std::ranges::transform(inputs, node.inputs.begin(), [&](Value input) {
        return (is_float(input.type()) ? narrowed(input) : input).id();
      });
      node.type = type_;
      node.value = node.value.cast(type_);
    }
    return cast(graph.add(std::move(node)), wanted);
  }

 private:
  bool was_narrow(Value value) const { return value.node().op == Op::Cast && value.input().type() == type_; }

  bool is_weight_that_fits(Value value) const {
    while (value.node().is_view()) {
      value = value.input();
    }
    return value.node().op == Op::Variable &&
           std::ranges::all_of(model_.variables[value.node().numbers[0]].fill.data.values(),
                               [&](double each) { return std::abs(each) <= largest_; });
  }

  bool gains(const Node& node, const Values& inputs) const {
    if (node.op == Op::Matmul) {
      // An outer product, as of positions and frequencies, would lose digits and be no faster.
      return inputs[0].shape().back() != 1;
    }
    if (node.op == Op::Gather) {
      return was_narrow(inputs[0]);
    }
    const bool pools = node.op == Op::Window ||
                       (node.op == Op::Reduce && node.function == Opcode::ReduceMaximum) ||
                       (node.op == Op::Pad && node.value.cast(type_).cast(DType::F32) == node.value);
    const bool follows =
        pools || node.is_view() || node.op == Op::Concat ||
        (node.op == Op::Map && (node.function == Opcode::Add || node.function == Opcode::Relu));
    return follows && std::ranges::any_of(inputs, [&](Value input) { return was_narrow(input); }) &&
           std::ranges::all_of(inputs, [&](Value input) {
             return was_narrow(input) || copied_.contains(input.id()) || is_weight_that_fits(input);
           });
  }

  bool composite_gains(const Node& node, const Values& inputs) const {
    const Narrowing narrowing = rules_of(node.name).narrowing;
    return inputs[0].type() == DType::F32 &&
           (narrowing == Narrowing::Always || (narrowing == Narrowing::WithInputs && was_narrow(inputs[0])));
  }

  /// A mask's "lowest float" must stay finite.
  Value clamped(Value bias) const {
    const Value finite =
        less(map(Opcode::Abs, {bias}), number(bias, std::numeric_limits<double>::infinity()));
    return where(finite, map(Opcode::Maximum, {bias, number(bias, -largest_)}), bias);
  }

  void narrow_composite(Node& node, Values inputs) {
    if (const auto bias =
            is_attention(node.name) ? AttentionSettings::of(node.attributes).bias : std::nullopt) {
      const Value whole = inputs[*bias];
      inputs[*bias] =
          broadcast_to(clamped(whole.node().op == Op::Broadcast ? whole.input() : whole), whole.shape());
    }
    std::ranges::transform(inputs, node.inputs.begin(), [&](Value input) {
      return (input.type() == DType::F32 ? narrowed(input) : input).id();
    });
    TensorTypes types;
    for (const NodeId input : node.inputs) {
      types.push_back(inputs[0].graph().at(input).tensor_type());
    }
    node.results = find_definition(node.name)->results(types, node.attributes).types;
  }

  /// The cast goes under views, where it can meet a weight.
  Value narrowed(Value value, int depth = kMaxViewDepth) {
    if (was_narrow(value)) {
      return value.input();
    }
    if (!value.node().is_view() || depth == 0) {
      copied_.insert(value.id());
      return cast(value, type_);
    }
    Node view = value.node();
    view.type = type_;
    view.inputs = {narrowed(value.input(), depth - 1).id()};
    return value.graph().add(std::move(view));
  }

  const Model& model_;
  DType type_;
  double largest_;
  /// The f32 values that have a narrow copy. A residual sum reads that, so that only one of the two is
  /// stored.
  std::set<NodeId> copied_;
};

/// The f32 variables that are only ever cast to `type`.
std::set<std::int64_t> always_narrowed(const GraphFunction& function, DType type) {
  const std::deque<Node>& nodes = function.graph.nodes;
  std::set<std::int64_t> variables;
  std::vector<NodeId> kept_wide = results_of(function);
  for (const Node& node : nodes) {
    if (node.op == Op::Variable && node.type == DType::F32) {
      variables.insert(node.numbers[0]);
    } else if (node.op != Op::Cast || node.type != type) {
      kept_wide.insert(kept_wide.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  for (const NodeId id : kept_wide) {
    if (nodes[id].op == Op::Variable) {
      variables.erase(nodes[id].numbers[0]);
    }
  }
  return variables;
}

}  // namespace

void narrow_model(Model& model, DType type) {
  GraphFunction& function = model.functions.at(0);
  function = pruned(rewritten(function, Narrower(model, type)));
  const std::set<std::int64_t> variables = always_narrowed(function, type);
  for (const std::int64_t index : variables) {
    Buffer& weight = model.variables[index];
    weight.type = type;
    weight.fill.data = with_context(fmt::format("initializer '{}'", weight.name),
                                    [&] { return weight.fill.data.converted(type); });
  }
  function = rewritten(function, [&](Graph& graph, Node node) {
    node.type = node.op == Op::Variable ? model.variables[node.numbers[0]].type : node.type;
    return node.op == Op::Cast ? cast(graph.at(node.inputs[0]), node.type) : graph.add(std::move(node));
  });
}

}  // namespace tape::compiler
