#include "compiler/passes/simplify.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/builder.h"
#include "compiler/passes/folding.h"

namespace tape::compiler {
namespace {

struct SameValue {
  static auto key(const Node& node) {
    return std::tie(node.op, node.inputs, node.type, node.function, node.value, node.numbers, node.shape,
                    node.sizes, node.name, node.attributes, node.results, node.bodies);
  }
  bool operator()(const Node* left, const Node* right) const { return key(*left) < key(*right); }
};

bool is_literal(const Node& node, double value) {
  return node.op == Op::Literal && node.value.as<double>() == value;
}

class Simplifier {
 public:
  explicit Simplifier(bool fold_all) : fold_all_(fold_all) {}

  Value operator()(Graph& graph, Node node) {
    graph_ = &graph;
    return graph.at(add(std::move(node)));
  }

 private:
  const Node& input(const Node& node, std::size_t index = 0) const {
    return graph_->nodes[node.inputs[index]];
  }

  NodeId add(Node node) {
    if (const std::optional<NodeId> simpler = simplified(node)) {
      return *simpler;
    }
    const auto found = known_.find(&node);
    if (found != known_.end()) {
      return found->second;
    }
    const Value added = graph_->add(std::move(node));
    known_.emplace(&added.node(), added.id());
    return added.id();
  }

  NodeId literal_like(const Node& node, Scalar value) {
    return add({.op = Op::Literal, .type = node.type, .shape = node.shape, .value = value});
  }

  NodeId with_inputs(Node node, std::vector<NodeId> inputs) {
    node.inputs = std::move(inputs);
    return add(std::move(node));
  }

  std::optional<NodeId> simplified(const Node& node) {
    if (node.inputs.empty()) {
      return std::nullopt;
    }
    if (node.count() == 0) {
      return literal_like(node, Scalar::of(node.type, 0));
    }
    if (const std::optional<NodeId> value = constant_of(node)) {
      return value;
    }
    if (node.op == Op::Map || node.op == Op::Cast) {
      const std::optional<NodeId> simpler = node.op == Op::Map ? simplified_map(node) : std::nullopt;
      if (const std::optional<NodeId> result = simpler ? simpler : before_broadcast(node)) {
        return result;
      }
      return before_permute(node);
    }
    if (node.op == Op::Scatter && node.inputs.size() == 3 && input(node).count() == 0) {
      return node.inputs[2];
    }
    if (is_identity(node)) {
      return node.inputs[0];
    }
    switch (node.op) {
      case Op::Reduce:
      case Op::Concat:
      case Op::Gather:
      case Op::Slice:
      case Op::Pad: return before_permute(node);
      default: return node.is_view() ? simplified_view(node) : std::nullopt;
    }
  }

  std::optional<NodeId> constant_of(const Node& node) {
    const auto all_inputs = [&](auto test) {
      return std::ranges::all_of(node.inputs, [&](NodeId id) { return test(graph_->nodes[id]); });
    };
    const bool uniform = all_inputs([](const Node& each) { return each.op == Op::Literal; });
    if (uniform && node.is_view()) {
      return literal_like(node, input(node).value);
    }
    if (uniform && (node.op == Op::Map || node.op == Op::Cast)) {
      return literal_like(node, element_result(*graph_, node, 0));
    }
    const auto small = [&](const Node& each) { return fold_all_ || known_at_most(each.count(), kFoldLimit); };
    // An Iota costs nothing to compute in a kernel, and neither does a broadcast.
    const bool worthwhile = fold_all_ || (node.op != Op::Broadcast &&
                                          all_inputs([](const Node& each) { return each.op != Op::Iota; }));
    if (!worthwhile || !small(node) || !all_inputs(small) || !all_inputs(is_known)) {
      return std::nullopt;
    }
    std::optional<HostTensor> tensor = folded(*graph_, node);
    return tensor ? std::optional(constant(*graph_, std::move(*tensor)).id()) : std::nullopt;
  }

  std::optional<NodeId> simplified_map(const Node& node) {
    const std::vector<NodeId>& in = node.inputs;
    switch (node.function) {
      case Opcode::Multiply:
        if (is_literal(input(node, 0), 1) || is_literal(input(node, 1), 1)) {
          return in[is_literal(input(node, 0), 1) ? 1 : 0];
        }
        break;
      case Opcode::Divide:
        // Only a power of two has an exact reciprocal.
        if (int exponent = 0; is_float(node.type) && input(node, 1).op == Op::Literal &&
                              std::frexp(input(node, 1).value.as<double>(), &exponent) == 0.5 &&
                              std::abs(exponent) < 100) {
          const Scalar reciprocal{node.type, Scalar::of(DType::F64, std::ldexp(1.0, 1 - exponent)).bits};
          return add(
              {Op::Map, node.type, node.shape, {in[0], literal_like(node, reciprocal)}, Opcode::Multiply});
        }
        break;
      case Opcode::Power:
        if (is_literal(input(node, 1), 1)) {
          return in[0];
        }
        if (is_literal(input(node, 1), 2) || is_literal(input(node, 1), 3)) {
          const NodeId square = add({Op::Map, node.type, node.shape, {in[0], in[0]}, Opcode::Multiply});
          return is_literal(input(node, 1), 2)
                     ? square
                     : add({Op::Map, node.type, node.shape, {square, in[0]}, Opcode::Multiply});
        }
        break;
      case Opcode::Select:
        if (input(node).op == Op::Literal) {
          return in[input(node).value.bits != 0 ? 1 : 2];
        }
        break;
      default: break;
    }
    return std::nullopt;
  }

  /// Work on values that are all repeated in the same way is done once, and then repeated.
  std::optional<NodeId> before_broadcast(const Node& node) {
    std::optional<Sizes> small_shape;
    for (const NodeId id : node.inputs) {
      const Node& argument = graph_->nodes[id];
      if (argument.op == Op::Broadcast && (!small_shape || small_shape == input(argument).shape)) {
        small_shape = input(argument).shape;
      } else if (argument.op != Op::Literal) {
        return std::nullopt;
      }
    }
    Node small = node;
    small.shape = small_shape.value_or(Sizes());
    for (NodeId& id : small.inputs) {
      Node argument = graph_->nodes[id];
      argument.shape = small.shape;
      id = argument.op == Op::Broadcast ? argument.inputs[0] : add(argument);
    }
    return add({Op::Broadcast, node.type, node.shape, {add(std::move(small))}});
  }

  /// Work on values that are all permuted in the same way is done in the layout that they have in memory.
  /// This is what keeps a convolutional net channels-last from one end to the other.
  std::optional<NodeId> before_permute(const Node& node) {
    std::optional<Axes> order;
    for (const NodeId id : node.inputs) {
      const Node& argument = graph_->nodes[id];
      if (argument.op == Op::Permute && (!order || order == argument.numbers)) {
        order = argument.numbers;
      } else if (argument.op != Op::Literal && argument.op != Op::Broadcast) {
        return std::nullopt;
      }
    }
    if (!order) {
      return std::nullopt;
    }
    Axes inverse = *order;
    for (std::int64_t axis = 0; axis < std::ssize(inverse); ++axis) {
      inverse[(*order)[axis]] = axis;
    }
    const auto unpermuted = [&](Node each) {
      const Sizes shape = each.shape;
      std::ranges::transform(inverse, each.shape.begin(), [&](std::int64_t axis) { return shape[axis]; });
      return each;
    };
    const auto moved_back = [&](NodeId id) {
      return add(unpermuted({.op = Op::Permute,
                             .type = graph_->nodes[id].type,
                             .shape = graph_->nodes[id].shape,
                             .inputs = {id},
                             .numbers = inverse}));
    };
    Node inner = unpermuted(node);
    for (NodeId& id : inner.inputs) {
      const Node& argument = graph_->nodes[id];
      id = argument.op == Op::Broadcast ? with_inputs(unpermuted(argument), {moved_back(argument.inputs[0])})
                                        : moved_back(id);
    }
    // A slice and a padding have a start and a step for each axis. The other ops name axes.
    const bool by_axis = node.op == Op::Slice || node.op == Op::Pad;
    for (std::size_t index = 0; index < node.numbers.size(); ++index) {
      if (by_axis) {
        inner.numbers[index] = node.numbers[inverse[index]];
        inner.sizes[index] = node.sizes[inverse[index]];
      } else {
        inner.numbers[index] = (*order)[node.numbers[index]];
      }
    }
    if (!by_axis) {
      std::ranges::sort(inner.numbers);
    }
    return add({.op = Op::Permute,
                .type = node.type,
                .shape = node.shape,
                .inputs = {add(std::move(inner))},
                .numbers = *order});
  }

  bool is_identity(const Node& node) const {
    if (node.shape != input(node).shape) {
      return false;
    }
    switch (node.op) {
      case Op::Custom:
      case Op::Detach:
      case Op::Broadcast:
      case Op::Reshape:
      case Op::Reduce: return true;
      case Op::Concat: return node.inputs.size() == 1;
      case Op::Permute: return std::ranges::is_sorted(node.numbers);
      case Op::Slice:
      case Op::Pad:
        return node.numbers == Axes(node.shape.size(), 1) && node.sizes == Sizes(node.shape.size(), 0);
      default: return false;
    }
  }

  std::optional<NodeId> simplified_view(Node node) {
    const Node& inner = input(node);
    if (inner.op != node.op || node.op == Op::Reindex) {
      return std::nullopt;
    }
    for (std::int64_t& axis : node.numbers) {
      axis = inner.numbers[axis];
    }
    return with_inputs(std::move(node), inner.inputs);
  }

  bool fold_all_;
  Graph* graph_ = nullptr;
  std::map<const Node*, NodeId, SameValue> known_;
};

}  // namespace

GraphFunction simplify(const GraphFunction& function, bool fold_all) {
  GraphFunction result = pruned(rewritten(function, Simplifier(fold_all)));
  std::erase_if(result.updates, [&](const GraphFunction::Update& update) {
    const Node& node = result.graph.nodes[update.node];
    return node.op == Op::Variable && node.numbers[0] == static_cast<std::int64_t>(update.variable);
  });
  return result;
}

}  // namespace tape::compiler
