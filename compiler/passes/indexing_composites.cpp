#include "compiler/passes/indexing_composites.h"

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// Up to this length, comparing every element with every other costs less than a further launch.
constexpr std::int64_t kBlock = 64;

Value both(Value left, Value right) { return map(Opcode::And, {left, right}); }
Value negated(Value truth) { return map(Opcode::Not, {truth}); }
Value masked(Value integers, std::int64_t mask) { return both(integers, dimension(integers.graph(), mask)); }
Value last_iota(Value like, const Size& count) { return iota_along(like.graph(), count, -1, like.rank()); }
Value without_last(Value value) { return reshape(value, {value.shape().begin(), value.shape().end() - 1}); }
Value in_memory(Value value) {
  return value.graph().add({Op::Copy, value.type(), value.shape(), {value.id()}});
}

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

/// Sorting the indices puts the values for each place side by side.
Value added_at_indices(Value y) {
  const std::int64_t axis = y.node().numbers[0];
  const Value values = y.input(0);
  const Size& places = y.shape()[axis];
  if (known_at_most(values.shape()[axis], 4)) {
    const auto along_last = [&](Value value) { return transpose(unsqueeze(value, -1), axis, -1); };
    const Value named = equal(along_last(y.input(1)), iota_along(y.graph(), places, axis, y.rank() + 1));
    return without_last(sum(where(named, along_last(values), number(values, 0)), {-1}));
  }
  const Value indices = transpose(y.input(1), axis, -1);
  const Value order = argsort(indices, false);
  const Value bounds = transpose(
      in_memory(search_sorted(gather(indices, order, -1), last_iota(indices, places + 1), false)), axis, -1);
  const Value first = narrow(bounds, axis, 0, places);
  const Values inputs = {values, broadcast_to(transpose(order, axis, -1), values.shape()),
                         broadcast_to(first, y.shape()),
                         broadcast_to(narrow(bounds, axis, 1, places) - first, y.shape())};
  return y.graph().add({.op = Op::SegmentSum,
                        .type = y.type(),
                        .shape = y.shape(),
                        .inputs = ids_of(inputs),
                        .numbers = {axis}});
}

/// Along the last axis: each block's own prefix sums, plus the total of the blocks before it.
Value prefix_sums(Value x) {
  const Size length = x.shape().back();
  if (known_at_most(length, kBlock)) {
    const Value terms = unsqueeze(x, -2);
    const Value counted = less(last_iota(terms, length), iota_along(x.graph(), length, -2, terms.rank()) + 1);
    return without_last(sum(where(counted, terms, number(x, 0)), {-1}));
  }
  const Size rows = product_of(std::span(x.shape()).first(x.rank() - 1));
  const Size blocks = floor_divide(length + kBlock - 1, kBlock);
  const Scalar nothing = Scalar::of(x.type(), 0);
  const Value within =
      prefix_sums(reshape(pad(reshape(x, {rows, length}), {0, 0}, {1, 1}, {rows, blocks * kBlock}, nothing),
                          {rows, blocks, kBlock}));
  const Value totals = prefix_sums(without_last(narrow(within, -1, kBlock - 1, 1)));
  const Value earlier = narrow(pad(totals, {0, 1}, {1, 1}, {rows, blocks + 1}, nothing), -1, 0, blocks);
  return reshape(narrow(reshape(within + unsqueeze(earlier, -1), {rows, blocks * kBlock}), -1, 0, length),
                 x.shape());
}

Value sorts_before(Value left, Value right, bool descending = false) {
  if (descending) {
    std::swap(left, right);
  }
  return is_float(left.type()) ? both(equal(left, left), negated(map(Opcode::LessEqual, {right, left})))
                               : less(left, right);
}

/// By bisection, how many of the `count` keys from `start` pass `test`, given that those come first.
Value leading_count(Value keys, Value start, Value count, std::int64_t most,
                    const std::function<Value(Value)>& test) {
  Value found = number(start, 0);
  for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(most)); step > 0; step /= 2) {
    const Value last = found + dimension(keys.graph(), step - 1);
    found = where(both(less(last, count), test(gather(keys, start + last, -1))), last + 1, found);
  }
  return found;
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

/// A merge sort, in which each element works out its own place. Of equal keys, the earlier goes first.
Value merge_sorted(Value y) {
  Value keys = y.input();
  const bool descending = y.node().numbers[0] != 0;
  const std::int64_t most = y.shape().back().range().upper;
  const Value length = dimension(y.graph(), y.shape().back());
  const Value own = last_iota(y, y.shape().back());
  const auto goes_first = [&](Value other, Value key, Value other_is_earlier) {
    return where(other_is_earlier, negated(sorts_before(key, other, descending)),
                 sorts_before(other, key, descending));
  };
  const Value block = masked(own, -kBlock);
  const Value column = unsqueeze(keys, -1);
  const Value neighbours = unsqueeze(block, -1) + last_iota(column, std::min(kBlock, most));
  const Value ahead = both(less(neighbours, length), goes_first(gather(column, neighbours, -2), column,
                                                                less(neighbours, unsqueeze(own, -1))));
  Value places = block + without_last(sum(ahead, {-1}));
  Value order = scatter({}, broadcast_to(own, y.shape()), places, -1);
  for (std::int64_t width = kBlock; width < std::min(most, std::int64_t{1} << 56U); width *= 2) {
    keys = scatter({}, keys, places, -1);
    const Value run = dimension(y.graph(), width);
    const Value partner = map(Opcode::Xor, {masked(own, -width), run});
    const Value passed =
        leading_count(keys, partner, map(Opcode::Minimum, {length - partner, run}), width,
                      [&](Value other) { return goes_first(other, keys, less(partner, own)); });
    places = masked(own, ~width) + passed;
    order = scatter({}, order, places, -1);
  }
  return order;
}

}  // namespace

Value decomposed_indexing(Value y) {
  const std::int64_t axis = y.node().numbers[0];
  switch (y.node().op) {
    case Op::Window: return windowed(y);
    case Op::Fold: return folded_back(y);
    case Op::ScatterAdd: return added_at_indices(y);
    case Op::Cumsum: return transpose(prefix_sums(transpose(widened(y.input()), axis, -1)), axis, -1);
    case Op::Search: return searched(y);
    default: return merge_sorted(y);
  }
}

}  // namespace tape::compiler
