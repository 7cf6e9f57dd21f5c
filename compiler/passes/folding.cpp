#include "compiler/passes/folding.h"

#include "ops/definitions/scalar_math.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

Scalar element(const Graph& graph, const Node& node, std::int64_t index) {
  if (node.op == Op::Data) {
    return graph.data[node.numbers[0]].at(index);
  }
  return node.op == Op::Iota ? Scalar::of(DType::I64, index) : node.value;
}

/// Where the position in the smaller tensor lies in the larger, for the ops that relate two shapes.
std::int64_t index_in(const Shape& larger, const Node& node, const Shape& position) {
  Shape place = position;
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    if (node.op == Op::Permute) {
      place[node.numbers[axis]] = position[axis];
    } else if (node.op == Op::Slice || node.op == Op::Pad) {
      place[axis] = node.sizes[axis].constant() + position[axis] * node.numbers[axis];
    }
  }
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < larger.size(); ++axis) {
    index = index * larger[axis] + (larger[axis] == 1 ? 0 : place[axis]);
  }
  return index;
}

HostTensor reduced(const Graph& graph, const Node& node, const Shape& shape) {
  const Node& input = graph.nodes[node.inputs[0]];
  const Shape whole = evaluate(input.shape);
  const DType type = is_float(node.type) ? DType::F64 : node.type;
  HostTensor totals = HostTensor::full(shape, identity_of(node.function, type));
  for (std::int64_t index = 0, count = count_of(whole); index < count; ++index) {
    const std::int64_t target = index_in(shape, node, position_of(index, whole));
    totals.set(target, apply_scalar(combiner_of(node.function),
                                    std::array{totals.at(target), element(graph, input, index).cast(type)}));
  }
  HostTensor result(node.type, shape);
  for (std::int64_t index = 0; index < result.count(); ++index) {
    result.set(index, totals.at(index));
  }
  return result;
}

HostTensor padded(const Graph& graph, const Node& node, const Shape& shape) {
  HostTensor result = HostTensor::full(shape, node.value.cast(node.type));
  Node placement{
      .op = Op::Pad, .shape = {}, .numbers = Shape(shape.size(), 1), .sizes = Sizes(shape.size(), 0)};
  for (const NodeId id : node.inputs) {
    const Shape part = evaluate(graph.nodes[id].shape);
    for (std::int64_t index = 0, count = count_of(part); index < count; ++index) {
      result.set(index_in(shape, node.op == Op::Pad ? node : placement, position_of(index, part)),
                 element(graph, graph.nodes[id], index));
    }
    if (node.op == Op::Concat) {
      placement.sizes[node.numbers[0]] = placement.sizes[node.numbers[0]] + part[node.numbers[0]];
    }
  }
  return result;
}

template <typename Element>
HostTensor tabulated(const Node& node, Element element_at) {
  HostTensor result(node.type, evaluate(node.shape));
  for (std::int64_t index = 0, count = result.count(); index < count; ++index) {
    result.set(index, element_at(index));
  }
  return result;
}

}  // namespace

Scalar element_result(const Graph& graph, const Node& node, std::int64_t index) {
  std::vector<Scalar> arguments;
  for (const NodeId input : node.inputs) {
    const Scalar argument = element(graph, graph.nodes[input], index);
    arguments.push_back(is_comparison(node.function) ? argument.cast(argument.type) : argument);
  }
  if (node.function == Opcode::Bitcast) {
    return arguments[0].bitcast(node.type);
  }
  return node.op == Op::Map ? apply_scalar(node.function, arguments) : arguments[0].cast(node.type);
}

bool is_known(const Node& node) {
  return (node.op == Op::Literal || node.op == Op::Data || node.op == Op::Iota) && is_static(node.shape);
}

HostTensor known_elements(const Graph& graph, const Node& node) {
  return tabulated(node, [&](std::int64_t index) { return element(graph, node, index); });
}

std::optional<HostTensor> folded(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || node.has_results() || !is_static(node.shape) || !is_static(node.sizes)) {
    return std::nullopt;
  }
  const Shape shape = evaluate(node.shape);
  const Node& input = graph.nodes[node.inputs[0]];
  const Shape input_shape = evaluate(input.shape);
  switch (node.op) {
    case Op::Map:
    case Op::Cast:
    case Op::Reshape:
      return tabulated(node, [&](std::int64_t index) { return element_result(graph, node, index); });
    case Op::Broadcast:
    case Op::Permute:
    case Op::Slice:
      return tabulated(node, [&](std::int64_t index) {
        return element(graph, input, index_in(input_shape, node, position_of(index, shape)));
      });
    case Op::Pad:
    case Op::Concat: return padded(graph, node, shape);
    case Op::Reduce: return reduced(graph, node, shape);
    default: return std::nullopt;
  }
}

}  // namespace tape::compiler
