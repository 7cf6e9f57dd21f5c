#include "compiler/passes/composites.h"

#include <algorithm>
#include <numbers>

#include "compiler/composites/rules.h"
#include "compiler/graph/collectives.h"
#include "compiler/passes/indexing_composites.h"
#include "compiler/passes/loops.h"
#include "ops/definitions/philox.h"

namespace tape::compiler {
namespace {

constexpr std::size_t kMaxConcatParts = 8;

Value exp(Value value) { return map(Opcode::Exp, {value}); }
Value log(Value value) { return map(Opcode::Log, {value}); }
Value row_sum(Value value) { return sum(value, {-1}); }
Value row_mean(Value value) { return mean(value, {-1}); }
Value positions(Value rows) { return iota(rows.graph(), rows.shape().back()); }

/// The narrowest type in which to compare positions in a row.
DType position_type(Value rows) {
  return rows.shape().back().range().upper < std::numeric_limits<std::int32_t>::max() ? DType::I32
                                                                                      : DType::I64;
}

Value is_label(Value rows, Value labels) {
  return equal(cast(positions(rows), position_type(rows)), cast(labels, position_type(rows)));
}

/// With the largest element at zero, no exponential overflows.
Value shifted(Value x, const Axes& axis) { return x - reduce(Opcode::ReduceMaximum, x, axis); }

Value centred(Value x, const Node& normalize) { return normalize.numbers[0] != 0 ? x - row_mean(x) : x; }

Value inverse_deviation(Value centred, const Node& normalize) {
  return map(Opcode::Rsqrt, {row_mean(centred * centred) + literal(centred.graph(), normalize.value)});
}

Value unit_interval(Value seed, Value position) {
  return cast(map(Opcode::RandomBits, {seed, position}), DType::F32) * kUniformStep + kUniformStep / 2;
}

Value random(Value y) {
  const Value seed = y.input(0);
  const Value position = y.input(1) + cast(reshape(iota(y.graph(), y.node().count()), y.shape()), DType::U64);
  if (y.node().numbers[0] == 0) {
    return unit_interval(seed, position);
  }
  const Value one = number(position, 1);
  const Value odd = map(Opcode::Or, {position, one});
  const Value radius = map(Opcode::Sqrt, {log(unit_interval(seed, odd - one)) * -2});
  const Value angle = unit_interval(seed, odd) * (2 * std::numbers::pi);
  return radius * where(equal(position, odd), map(Opcode::Cos, {angle}), map(Opcode::Sin, {angle}));
}

/// NaN counts as the extreme, as it does in the reduction.
Value first_extreme(Value x, Opcode reduction) {
  const Value reached =
      map(Opcode::Or, {equal(x, reduce(reduction, x, {-1})), map(Opcode::NotEqual, {x, x})});
  const DType type = position_type(x);
  const Value beyond = cast(dimension(x.graph(), x.shape().back()), type);
  return reduce(Opcode::ReduceMinimum, where(reached, cast(positions(x), type), beyond), {-1});
}

Value concat_tree(Values parts, std::int64_t axis) {
  while (parts.size() > kMaxConcatParts) {
    Values joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = std::ranges::next(first, kMaxConcatParts, parts.end());
      joined.push_back(concat({first, last}, axis));
      first = last;
    }
    parts = std::move(joined);
  }
  return concat(parts, axis);
}

Value primitives_of(Value y) {
  const Node& node = y.node();
  switch (node.op) {
    case Op::External:
      return y.graph().add({.op = Op::Call,
                            .type = node.type,
                            .shape = node.shape,
                            .inputs = {node.inputs.begin() + 1, node.inputs.end()},
                            .numbers = node.numbers});
    case Op::Random: return random(y);
    case Op::Softmax: {
      const Value powers = exp(shifted(widened(y.input()), node.numbers));
      return powers * (1 / sum(powers, node.numbers));
    }
    case Op::LogSoftmax: {
      const Value x = shifted(widened(y.input()), node.numbers);
      return x - log(sum(exp(x), node.numbers));
    }
    case Op::Normalize: {
      const Value x = centred(widened(y.input()), node);
      return x * inverse_deviation(x, node);
    }
    case Op::CrossEntropy: {
      const Value x = shifted(widened(y.input()), {-1});
      return log(row_sum(exp(x))) - row_sum(where(is_label(x, y.input(1)), x, number(x, 0)));
    }
    case Op::ArgExtreme: return first_extreme(y.input(), node.function);
    case Op::Concat:
      return node.inputs.size() > kMaxConcatParts ? concat_tree(y.inputs(), node.numbers[0]) : y;
    case Op::Custom: return y.input();
    case Op::Window:
    case Op::Fold:
    case Op::Search: return decomposed_indexing(y);
    default: return y;
  }
}

Value wide_gradient(Value y, Value g) {
  const Value x = widened(y.input());
  switch (y.node().op) {
    case Op::Softmax: return widened(y) * (g - sum(g * widened(y), y.node().numbers));
    case Op::LogSoftmax: return g - softmax(x, y.node().numbers[0], false) * sum(g, y.node().numbers);
    case Op::CrossEntropy: return g * (softmax(x, -1, false) - cast(is_label(x, y.input(1)), x.type()));
    case Op::Normalize: {
      const Value scale = inverse_deviation(centred(x, y.node()), y.node());
      const Value unit = centred(x, y.node()) * scale;
      return scale * (centred(g, y.node()) - unit * row_mean(g * unit));
    }
    default: fail(ErrorCode::Internal, "op {} has no gradient rule", static_cast<int>(y.node().op));
  }
}

/// Whether a composite gives way to its decomposition, and so never reaches the tape.
bool is_inlined(Value whole) {
  const CompositeRules& rules = rules_of(whole.node().name);
  return rules.is_inlined != nullptr && rules.is_inlined(whole);
}

GraphFunction decomposed(const GraphFunction& function, bool keep_composites) {
  const auto is_replaced = [&](Value value) {
    const Node& node = value.node();
    return node.op == Op::Composite && (keep_composites ? is_inlined(value) : !is_collective(node));
  };
  // The results of the nodes that are replaced, which nothing needs in the end.
  std::map<NodeId, Values> replaced;
  GraphFunction result = pruned(rewritten(function, [&](Graph& graph, Node node) {
    if (node.op == Op::Result && replaced.contains(node.inputs[0])) {
      return replaced.at(node.inputs[0])[node.numbers[0]];
    }
    const Value whole = graph.add(std::move(node));
    if (whole.node().op == Op::Scan) {
      replaced.emplace(whole.id(), scan_as_while(whole));
    } else if (is_replaced(whole)) {
      replaced.emplace(whole.id(), decomposed_composite(whole.node(), whole.inputs()));
    }
    return cast(primitives_of(whole), whole.type());
  }));
  // A decomposition may itself hold ops that must go.
  for (NodeId id = 0; id < result.graph.nodes.size(); ++id) {
    const Node& node = result.graph.nodes[id];
    if (node.op == Op::Scan || node.kind() == OpKind::Derived || is_replaced(result.graph.at(id))) {
      return decomposed(result, keep_composites);
    }
  }
  return result;
}

}  // namespace

GraphFunction decompose(const GraphFunction& function) { return decomposed(function, true); }

GraphFunction decompose_fully(const GraphFunction& function) { return decomposed(function, false); }

Value composite_gradient(Value y, Value g) { return cast(wide_gradient(y, widened(g)), y.type()); }

}  // namespace tape::compiler
