#include <algorithm>

#include "compiler/graph/builder.h"
#include "ops/definitions/composites/scatter_add.h"
#include "ops/definitions/composites/sort.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

/// The shape that both broadcast to, with size 1 along `axis`.
Sizes across(Value indexed, Value indices, std::int64_t axis) {
  const std::optional<Sizes> shape =
      indexed.rank() != indices.rank()
          ? std::nullopt
          : broadcast_shapes(with_size(indexed.shape(), axis, 1), with_size(indices.shape(), axis, 1));
  if (!shape) {
    fail(ErrorCode::BadInput, "{} and {} must have one rank, and agree on every axis but {}",
         describe(indexed), describe(indices), axis);
  }
  return *shape;
}

Value spread_across(Value value, const Sizes& shape, std::int64_t axis) {
  return broadcast_to(value, with_size(shape, axis, value.shape()[axis]));
}

Size window_count(Graph& graph, const Size& length, const Size& size, const Windows& windows) {
  if (windows.step < 1 || windows.dilation < 1 || !known_at_most(1, size)) {
    fail(ErrorCode::BadInput, "a window's size, step and dilation must be at least 1");
  }
  const Size spare = length - (size - 1) * windows.dilation - 1;
  graph.require(spare,
                fmt::format("a window of size {} does not fit in {}", to_string(size), to_string(length)));
  return floor_divide(spare, windows.step) + 1;
}

}  // namespace

Value gather(Value table, Value indices, std::int64_t axis) {
  axis = checked_axis(axis, table.rank());
  const Sizes shape = across(table, indices, axis);
  indices = spread_across(cast(indices, DType::I64), shape, axis);
  return table.graph().add({.op = Op::Gather,
                            .type = table.type(),
                            .shape = indices.shape(),
                            .inputs = {spread_across(table, shape, axis).id(), indices.id()},
                            .numbers = {axis}});
}

Value scatter(std::optional<Value> base, Value values, Value indices, std::int64_t axis) {
  const Value whole = base.value_or(values);
  axis = checked_axis(axis, whole.rank());
  across(whole, indices, axis);
  indices = spread_across(cast(indices, DType::I64), whole.shape(), axis);
  Node node{.op = Op::Scatter,
            .type = whole.type(),
            .shape = whole.shape(),
            .inputs = {broadcast_to(cast(values, whole.type()), indices.shape()).id(), indices.id()},
            .numbers = {axis}};
  if (base) {
    node.inputs.push_back(base->id());
  }
  return whole.graph().add(std::move(node));
}

Value scatter_add(Value values, Value indices, std::int64_t axis, const Size& size,
                  std::optional<Value> base) {
  axis = checked_axis(axis, values.rank());
  const Size count = indices.shape()[checked_axis(axis, indices.rank())];
  const Sizes shape = across(values, indices, axis);
  // The axes along which the indices vary become the batch, and the others the columns. Indices that vary
  // along none serve any batch, so nothing need move.
  const bool is_one_row = std::ranges::count(with_size(indices.shape(), axis, 1), 1) == indices.rank();
  Axes order = all_axes(values);
  if (!is_one_row) {
    std::ranges::stable_sort(order, {}, [&](std::int64_t each) {
      return each == axis ? 1 : indices.shape()[each] == 1 ? 2 : 0;
    });
  }
  const auto place = std::ranges::find(order, axis) - order.begin();
  const auto arranged = [&](Value value, const Size& length) {
    return permute(broadcast_to(value, with_size(shape, axis, length)), order);
  };
  const auto in_three_axes = [&](Value value) {
    const std::span<const Size> sizes = value.shape();
    return reshape(value,
                   {product_of(sizes.first(place)), sizes[place], product_of(sizes.subspan(place + 1))});
  };
  const Value terms = arranged(values, count);
  Values inputs = {in_three_axes(terms)};
  inputs.push_back(
      reshape(permute(cast(indices, DType::I64), order), {is_one_row ? 1 : inputs[0].shape()[0], count}));
  if (base) {
    inputs.push_back(in_three_axes(arranged(*base, size)));
  }
  const Value sums = composite(kScatterAdd, inputs, Attributes().set("places", size))[0];
  Axes back = all_axes(values);
  std::ranges::sort(back, {}, [&](std::int64_t each) { return order[each]; });
  return permute(reshape(sums, with_size(terms.shape(), place, size)), back);
}

Value scatter_last(Value base, Value values, Value indices, std::int64_t axis) {
  across(base, indices, axis);
  values = broadcast_to(cast(values, base.type()),
                        with_size(base.shape(), axis, indices.shape()[checked_axis(axis, base.rank())]));
  const Value rows = transpose(cast(indices, DType::I64), axis, -1);
  const Size count = rows.shape().back();
  if (count == 0) {
    return base;
  }
  // The sort is stable, so the last of each run wins. All others write -1 to a spare place.
  const Size size = base.shape()[checked_axis(axis, base.rank())];
  const auto longer = [&](const Size& length) {
    return with_size(rows.shape(), rows.rank() - 1, length + 1);
  };
  const Value order = argsort(rows, false);
  const Value sorted = gather(rows, order, -1);
  const Value padded =
      pad(sorted, Sizes(rows.rank(), 0), Axes(rows.rank(), 1), longer(count), Scalar::of(DType::I64, -1));
  const Value spare = dimension(base.graph(), size);
  const Value is_inside = map(Opcode::And, {less(number(sorted, -1), sorted), less(sorted, spare)});
  const Value wins =
      map(Opcode::And, {is_inside, map(Opcode::NotEqual, {sorted, narrow(padded, -1, 1, count)})});
  const Value none = number(order, -1);
  const Value all =
      scatter(broadcast_to(none, longer(size)), where(wins, order, none), where(wins, sorted, spare), -1);
  const Value winners = transpose(narrow(all, -1, 0, size), axis, -1);
  return where(less(none, winners), gather(values, map(Opcode::Maximum, {winners, number(winners, 0)}), axis),
               base);
}

Value window(Value value, const Size& size, Windows windows) {
  const std::int64_t axis = checked_axis(windows.axis, value.rank());
  Sizes shape =
      with_size(value.shape(), axis, window_count(value.graph(), value.shape()[axis], size, windows));
  shape.push_back(size);
  return value.graph().add({.op = Op::Window,
                            .type = value.type(),
                            .shape = shape,
                            .inputs = {value.id()},
                            .numbers = {axis, windows.step, windows.dilation}});
}

Value fold(Value value, const Size& length, Windows windows) {
  const std::int64_t axis = checked_axis(windows.axis, value.rank() - 1);
  const Size count = window_count(value.graph(), length, value.shape().back(), windows);
  if (count != value.shape()[axis] || value.type() == DType::Bool) {
    fail(ErrorCode::BadInput, "a length of {} needs {} windows of numbers along axis {}, not {}",
         to_string(length), to_string(count), axis, describe(value));
  }
  return value.graph().add(
      {.op = Op::Fold,
       .type = value.type(),
       .shape = with_size({value.shape().begin(), value.shape().end() - 1}, axis, length),
       .inputs = {value.id()},
       .numbers = {axis, windows.step, windows.dilation}});
}

Value argsort(Value value, bool descending) {
  return composite(kSort, {value}, SortSettings{descending}.attributes())[0];
}

Value search_sorted(Value sorted, Value values, bool right) {
  const DType type = promoted(sorted.type(), values.type());
  const std::int64_t axis = checked_axis(-1, sorted.rank());
  const Sizes shape = across(sorted, values, axis);
  values = spread_across(cast(values, type), shape, axis);
  return sorted.graph().add({.op = Op::Search,
                             .type = DType::I64,
                             .shape = values.shape(),
                             .inputs = {spread_across(cast(sorted, type), shape, axis).id(), values.id()},
                             .numbers = {right ? 1 : 0}});
}

}  // namespace tape::compiler
