#include "compiler/passes/first_value.h"

#include <set>

#include "compiler/passes/composites.h"
#include "compiler/passes/folding.h"
#include "compiler/passes/simplify.h"

namespace tape::compiler {
namespace {

/// Copies only what `value` needs, so the cost does not grow with the rest of the model.
GraphFunction isolated(Value value) {
  const Graph& whole = value.graph();
  std::set<NodeId> needed = {value.id()};
  for (auto next = needed.end(); next != needed.begin();) {
    --next;
    needed.insert(whole.nodes[*next].inputs.begin(), whole.nodes[*next].inputs.end());
  }
  GraphFunction function{.name = ""};
  std::map<NodeId, NodeId> moved;
  for (const NodeId id : needed) {
    Node node = whole.nodes[id];
    for (NodeId& input : node.inputs) {
      input = moved.at(input);
    }
    if (node.op == Op::Data) {
      function.graph.data.push_back(whole.data[node.numbers[0]]);
      node.numbers[0] = std::ssize(function.graph.data) - 1;
    }
    moved[id] = function.graph.add(std::move(node)).id();
  }
  function.outputs = {{"", moved.at(value.id())}};
  return function;
}

/// Takes one step of arithmetic into `fill`, if it is a scaling or a shift.
bool absorb(Fill& fill, Opcode function, double number, bool number_first) {
  if (function == Opcode::Add || function == Opcode::Subtract) {
    const bool subtracts = function == Opcode::Subtract;
    fill.shift += fill.scale * (subtracts && !number_first ? -number : number);
    fill.scale *= subtracts && number_first ? -1 : 1;
  } else if (function == Opcode::Multiply || (function == Opcode::Divide && !number_first)) {
    fill.scale *= function == Opcode::Multiply ? number : 1 / number;
  } else {
    return false;
  }
  return true;
}

/// Peels arithmetic off from the outside, keeping value = scale * inner + shift.
std::optional<Fill> scaled_draw(Value inner) {
  Fill fill;
  while (inner.node().op != Op::Random) {
    const Node& node = inner.node();
    if (is_float(node.type) && (node.op == Op::Cast || node.op == Op::Reshape)) {
      inner = inner.input();
      continue;
    }
    if (node.op != Op::Map || node.inputs.size() != 2 || !is_float(node.type)) {
      return std::nullopt;
    }
    const bool number_first = inner.input(0).node().op == Op::Literal;
    const Node& other = inner.input(number_first ? 0 : 1).node();
    const auto number = other.value.as<double>();
    if (other.op != Op::Literal) {
      return std::nullopt;
    }
    if (!absorb(fill, node.function, number, number_first)) {
      return std::nullopt;
    }
    inner = inner.input(number_first ? 1 : 0);
  }
  fill.kind = inner.node().numbers[0] != 0 ? FillKind::Normal : FillKind::Uniform;
  fill.position = inner.input(1).node().value.bits;
  return fill;
}

}  // namespace

Fill first_value(Value value) {
  GraphFunction function = simplify(isolated(value));
  if (const std::optional<Fill> draw = scaled_draw(function.graph.at(function.outputs[0].node))) {
    return *draw;
  }
  function = simplify(decompose_fully(function), true);
  const Node& node = function.graph.nodes[function.outputs[0].node];
  if (node.op == Op::Literal) {
    return {.kind = FillKind::Value, .value = node.value.cast(node.type).bits};
  }
  if (!is_known(node)) {
    fail(ErrorCode::BadInput,
         "a first value must be made from constants without a matrix product, or be one random draw scaled "
         "and shifted by numbers");
  }
  return {FillKind::Data, known_elements(function.graph, node)};
}

}  // namespace tape::compiler
