#include "compiler/passes/indexing_composites.h"

#include "compiler/graph/searching.h"

namespace tape::compiler {
namespace {

/// A view of `value` that starts as the identity on its axes, for the caller to adjust.
Node reindexing(Value value, Sizes shape) {
  Node node{.op = Op::Reindex,
            .type = value.type(),
            .shape = std::move(shape),
            .inputs = {value.id()},
            .sizes = Sizes(value.rank(), 0)};
  node.numbers.resize(value.rank() * node.shape.size());
  for (std::int64_t axis = 0; axis < value.rank(); ++axis) {
    node.numbers[axis * node.shape.size() + axis] = 1;
  }
  return node;
}

Value windowed(Value y) {
  const std::vector<std::int64_t>& numbers = y.node().numbers;
  Node view = reindexing(y.input(), y.shape());
  view.numbers[numbers[0] * y.rank() + numbers[0]] = numbers[1];
  view.numbers[numbers[0] * y.rank() + y.rank() - 1] = numbers[2];
  return y.graph().add(std::move(view));
}

/// With the windows spread out to their starts, element i is the sum over k of spread[i - k * dilation, k].
Value folded_back(Value y) {
  const Value runs = y.input();
  const std::int64_t axis = y.node().numbers[0];
  const std::int64_t dilation = y.node().numbers[2];
  const Size margin = (runs.shape().back() - 1) * dilation;
  Axes steps(runs.rank(), 1);
  steps[axis] = y.node().numbers[1];
  const Value spread = pad(runs, with_size(Sizes(runs.rank(), 0), axis, margin), steps,
                           with_size(runs.shape(), axis, y.shape()[axis] + margin), Scalar::of(y.type(), 0));
  Node view = reindexing(spread, with_size(runs.shape(), axis, y.shape()[axis]));
  view.sizes[axis] = margin;
  view.numbers[axis * runs.rank() + runs.rank() - 1] = -dilation;
  return without_last(sum(y.graph().add(std::move(view)), {-1}));
}

Value searched(Value y) {
  const Value sorted = y.input(0);
  const Value values = y.input(1);
  const Size& length = sorted.shape().back();
  const Value count = leading_count(sorted, zeros(y.graph(), {DType::I64, Sizes(y.rank(), 1)}),
                                    dimension(y.graph(), length), length.range().upper, [&](Value key) {
                                      return y.node().numbers[0] != 0 ? negated(sorts_before(values, key))
                                                                      : sorts_before(key, values);
                                    });
  return broadcast_to(count, y.shape());
}

}  // namespace

Value decomposed_indexing(Value y) {
  switch (y.node().op) {
    case Op::Window: return windowed(y);
    case Op::Fold: return folded_back(y);
    default: return searched(y);
  }
}

}  // namespace tape::compiler
