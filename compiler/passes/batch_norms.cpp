#include "compiler/passes/batch_norms.h"

#include <algorithm>
#include <set>

#include "compiler/graph/builder.h"
#include "ops/definitions/composites/layers/convolution.h"

namespace tape::compiler {
namespace {

/// The value `result + shift`, where the shift has an element for each channel.
struct Shifted {
  Value result;
  Value shift;
  bool is_scaled = false;
};

class Folder {
 public:
  explicit Folder(const GraphFunction& function) : uses_(function.graph.nodes.size()) {
    for (const Node& node : function.graph.nodes) {
      std::ranges::for_each(node.inputs, [&](NodeId input) { ++uses_[input]; });
    }
    std::ranges::for_each(results_of(function), [&](NodeId result) { ++uses_[result]; });
    for (const GraphFunction::Update& update : function.updates) {
      updated_.insert(static_cast<std::int64_t>(update.variable));
    }
  }

  /// Each step of a chain gives the whole folded form, and the next step leaves that unused.
  Value operator()(Graph& graph, Node node) {
    const bool has_one_use = uses_[visited_++] == 1;
    Value value = graph.add(std::move(node));
    note_if_fixed(value);
    const std::optional<Shifted> form = form_of(value);
    if (form && form->is_scaled) {
      // In a buffer of its own, the bias is not worked out again for each pixel.
      const Value bias = cast(form->shift, form->result.type());
      const Value stored = graph.add({Op::Copy, bias.type(), bias.shape(), {bias.id()}});
      value = cast(reshape(form->result + stored, value.shape()), value.type());
    }
    if (form && has_one_use) {
      chains_.emplace(value.id(), *form);
    }
    return value;
  }

 private:
  void note_if_fixed(Value value) {
    const Node& node = value.node();
    const bool inherits = (node.is_view() || node.op == Op::Map || node.op == Op::Cast) &&
                          std::ranges::all_of(node.inputs, [&](NodeId id) { return fixed_.contains(id); });
    if (inherits || node.op == Op::Literal || node.op == Op::Iota || node.op == Op::Data ||
        (node.op == Op::Variable && !updated_.contains(node.numbers[0]))) {
      fixed_[value.id()] = (node.op == Op::Map && node.function == Opcode::Rsqrt) ||
                           std::ranges::any_of(node.inputs, [&](NodeId id) { return fixed_.at(id); });
    }
  }

  std::optional<Value> by_channel(Value value) const {
    const Size& channels = value.shape().back();
    const bool suits = value.node().op == Op::Broadcast && fixed_.contains(value.id()) &&
                       value.input().shape().back() == channels && value.input().node().count() == channels;
    return suits ? std::optional(widened(reshape(value.input(), {channels}))) : std::nullopt;
  }

  std::optional<Shifted> form_of(Value value) const {
    const Node& node = value.node();
    if (node.op == Op::Result && value.input().node().name == kConvolution &&
        fixed_.contains(value.input().input(1).id())) {
      return Shifted{value, zeros(value.graph(), {compute_type(node.type), {node.shape.back()}})};
    }
    const auto chain = node.inputs.empty() ? chains_.end() : chains_.find(node.inputs[0]);
    if (chain == chains_.end()) {
      return std::nullopt;
    }
    const Shifted& form = chain->second;
    if ((node.op == Op::Cast && (node.type == form.result.type() || node.type == form.shift.type())) ||
        (node.op == Op::Reshape && node.shape.size() > 1 && node.shape.back() == form.shift.shape()[0])) {
      return form;
    }
    const std::optional<Value> operand =
        node.op == Op::Map && node.inputs.size() == 2 ? by_channel(value.input(1)) : std::nullopt;
    if (operand && (node.function == Opcode::Add || node.function == Opcode::Subtract)) {
      return Shifted{form.result, map(node.function, {form.shift, *operand}), form.is_scaled};
    }
    // A norm's scale brings results near 1. Any other might push f16 weights out of their range.
    if (operand && node.function == Opcode::Multiply && fixed_.at(node.inputs[1])) {
      return Shifted{scaled(form.result.input(), *operand), form.shift * *operand, true};
    }
    return std::nullopt;
  }

  static Value scaled(Value convolution, Value scale) {
    convolution.graph().location = convolution.node().location;
    const Value weights = widened(convolution.input(1)) * reshape(scale, {scale.shape()[0], 1, 1, 1});
    return composite(kConvolution, {convolution.input(0), cast(weights, convolution.input(1).type())},
                     convolution.node().attributes)[0];
  }

  /// By the nodes of the old graph, all of which are visited in order.
  std::vector<int> uses_;
  std::size_t visited_ = 0;
  std::set<std::int64_t> updated_;
  /// The nodes that are the same in every run, and whether each comes from an inverse square root.
  std::map<NodeId, bool> fixed_;
  std::map<NodeId, Shifted> chains_;
};

}  // namespace

GraphFunction fold_batch_norms(const GraphFunction& function) {
  if (std::ranges::count(function.graph.nodes, kConvolution, &Node::name) == 0) {
    return function;
  }
  const GraphFunction needed = pruned(function);
  return pruned(rewritten(needed, Folder(needed)));
}

}  // namespace tape::compiler
