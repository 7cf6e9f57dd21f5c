#include <algorithm>
#include <utility>

#include "compiler/frontends/tl/operators.h"
#include "compiler/graph/computed_sizes.h"

namespace tape::compiler {
namespace {

struct Selection {
  Size start;
  Size count;
  std::int64_t step = 1;
};

/// A symbolic index counts from the end only if it is always negative.
Size from_start(const Size& index, const Size& length, Graph& graph) {
  if (index.range().upper < 0 || (!index.is_constant() && index.range().upper == 0)) {
    return index + length;
  }
  graph.require(index, fmt::format("the index {} must not be negative", tape::to_string(index)));
  return index;
}

/// Bounds are clamped only on the side where it matters, so that x[1:] and x[:-1] get the same size.
Selection select(const Range& range, const Size& length, Graph& graph) {
  const auto bound = [&](const std::optional<Size>& given, const Size& otherwise) {
    return given ? from_start(*given, length, graph) : otherwise;
  };
  if (range.step == 0) {
    fail(ErrorCode::BadInput, "a slice's step cannot be 0");
  }
  const bool forward = range.step > 0;
  const Size start =
      forward ? maximum(bound(range.start, 0), 0) : minimum(bound(range.start, length - 1), length - 1);
  const Size span = forward ? minimum(bound(range.stop, length), length) - start
                            : start - maximum(bound(range.stop, -1), -1);
  const Size stride = Size(range.step) * (forward ? 1 : -1);
  // A whole axis keeps the form of its size, even if that is not known to be positive.
  const Size count =
      span == length && stride == 1 ? length : maximum(floor_divide(span + stride - 1, stride), 0);
  return {start, count, known_at_most(count, 1) ? 1 : range.step};
}

Size select(const Size& index, const Size& length, Graph& graph) {
  Size start = from_start(index, length, graph);
  const std::string message =
      fmt::format("index {} is out of range for size {}", tape::to_string(index), tape::to_string(length));
  graph.require(start, message);
  graph.require(length - 1 - start, message);
  return start;
}

Object index_list(Tracer& tracer, const Objects& items, const Object& index) {
  const auto* range = index.as<Range>();
  if (range == nullptr) {
    return tracer.snapshot(items[select(index.to_integer(), std::ssize(items), tracer.graph()).constant()]);
  }
  const Selection selection = select(*range, std::ssize(items), tracer.graph());
  Objects chosen;
  for (std::int64_t number = 0; number < Object{selection.count}.to_integer(); ++number) {
    chosen.push_back(items[Object{selection.start}.to_integer() + number * selection.step]);
  }
  return make_list(std::move(chosen));
}

/// Replaces the ellipsis, or the missing trailing indices, by whole slices.
Objects completed(Objects indices, Value value) {
  const auto given = std::ranges::count_if(
      indices, [](const Object& index) { return !index.is<None>() && !index.is<Ellipsis>(); });
  if (given > value.rank() || std::ranges::count_if(indices, &Object::is<Ellipsis>) > 1) {
    fail(ErrorCode::BadInput, "too many indices for {}", describe(value));
  }
  auto place = std::ranges::find_if(indices, &Object::is<Ellipsis>);
  place = place == indices.end() ? place : indices.erase(place);
  indices.insert(place, value.rank() - given, {Range{}});
  return indices;
}

bool is_array(const Object& index) { return index.is<Tensor>() || index.is<List>(); }

bool is_mask(Tracer& tracer, const Object& index) {
  return is_array(index) && tracer.to_value(index).type() == DType::Bool;
}

/// A mask stands for one array of positions along each of its axes. This adds their lengths to `lengths`.
Objects without_masks(Tracer& tracer, const Objects& indices, std::map<NodeId, Size>& lengths) {
  Objects plain;
  for (const Object& index : indices) {
    if (!is_mask(tracer, index)) {
      plain.push_back(index);
      continue;
    }
    const Value mask = tracer.to_value(index);
    if (mask.rank() == 0 || !tracer.in_function()) {
      fail(ErrorCode::BadInput, "a mask needs an axis, and belongs in an exported function");
    }
    const Value flat = true_positions(mask, tracer.model().symbols);
    const Sizes strides = row_major_strides(mask.shape());
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const Value above =
          strides[axis] == 1 ? flat : map(Opcode::Divide, {flat, dimension(flat.graph(), strides[axis])});
      const Value own =
          axis == 0 ? above : map(Opcode::Remainder, {above, dimension(flat.graph(), mask.shape()[axis])});
      lengths.emplace(own.id(), mask.shape()[axis]);
      plain.push_back(make_tensor(own));
    }
  }
  return plain;
}

/// Negative indices count from the end. One that is still out of range is reported as it was given.
Value position_in(const Size& length, Value index) {
  if (is_signed_integer(index.type())) {
    index = cast(index, DType::I64);
    const Value wrapped = index + dimension(index.graph(), length);
    index = where(map(Opcode::And, {less(index, number(index, 0)), less(number(index, -1), wrapped)}),
                  wrapped, index);
  }
  return checked_index(index, length);
}

/// The axes that arrays index are joined into one. It stays in place if they are neighbours, and else goes
/// first.
Value take_points(Value value, const Axes& axes, const Values& arrays) {
  Value index = position_in(value.shape()[axes[0]], arrays[0]);
  for (std::size_t next = 1; next < axes.size(); ++next) {
    const Size& length = value.shape()[axes[next]];
    index = index * dimension(value.graph(), length) + position_in(length, arrays[next]);
  }
  const std::int64_t place = axes.back() - axes[0] + 1 == std::ssize(axes) ? axes[0] : 0;
  Axes order = all_axes(value);
  std::erase_if(order, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  order.insert(order.begin() + place, axes.begin(), axes.end());
  value = permute(value, order);
  Sizes shape = value.shape();
  const Size joined = product_of(std::span(shape).subspan(place, axes.size()));
  shape.erase(shape.begin() + place + 1, shape.begin() + place + std::ssize(axes));
  const Value taken =
      gather(reshape(value, with_size(shape, place, joined)),
             reshape(index, with_size(Sizes(shape.size(), 1), place, index.node().count())), place);
  shape.insert(shape.erase(shape.begin() + place), index.shape().begin(), index.shape().end());
  return reshape(taken, shape);
}

Value index_tensor(Tracer& tracer, Value value, const Objects& indices) {
  Sizes starts;
  Sizes counts;
  Axes steps;
  Sizes shape;
  Axes array_axes;
  Values arrays;
  std::map<NodeId, Size> mask_lengths;
  for (Object index : completed(without_masks(tracer, indices, mask_lengths), value)) {
    if (index.is<None>()) {
      shape.emplace_back(1);
      continue;
    }
    const Size& length = value.shape()[starts.size()];
    if (is_array(index)) {
      array_axes.push_back(std::ssize(shape));
      arrays.push_back(tracer.to_value(std::exchange(index, {Range{}})));
      if (const auto own = mask_lengths.find(arrays.back().id());
          own != mask_lengths.end() && own->second != length) {
        fail(ErrorCode::BadInput, "the mask has the size {} along axis {} of {}",
             tape::to_string(own->second), starts.size(), describe(value));
      }
    }
    const auto* range = index.as<Range>();
    const Selection selection = range != nullptr
                                    ? select(*range, length, value.graph())
                                    : Selection{select(index.to_size(), length, value.graph()), 1};
    starts.push_back(selection.start);
    counts.push_back(selection.count);
    steps.push_back(selection.step);
    if (range != nullptr) {
      shape.push_back(selection.count);
    }
  }
  value = reshape(starts.empty() ? value : slice(value, starts, steps, counts), shape);
  return arrays.empty() ? value : take_points(value, array_axes, arrays);
}

}  // namespace

/// Indexing a tensor of flat positions says where the replacement goes.
Object replace_at(Tracer& tracer, const Object& object, const Objects& indices, const Object& replacement) {
  const Value base = tracer.to_value(object);
  const Size count = base.node().count();
  const bool by_mask = indices.size() == 1 && is_mask(tracer, indices[0]);
  if (by_mask && tracer.to_value(replacement).rank() == 0) {
    // This needs no computed size.
    const Value mask = tracer.to_value(indices[0]);
    Sizes shape = mask.shape();
    if (mask.rank() <= base.rank() && std::equal(shape.begin(), shape.end(), base.shape().begin())) {
      shape.resize(base.rank(), 1);
      return make_tensor(
          where(reshape(mask, shape), cast(tracer.to_value(replacement, base.type()), base.type()), base));
    }
  }
  const Value places = index_tensor(tracer, reshape(iota(base.graph(), count), base.shape()), indices);
  const Sizes flat = {places.node().count()};
  const Value values = reshape(broadcast_to(tracer.to_value(replacement, base.type()), places.shape()), flat);
  const bool may_repeat = !by_mask && std::ranges::any_of(indices, [&](const Object& index) {
    return is_array(index) && tracer.to_value(index).node().count() != 1;
  });
  const Value whole = reshape(base, {count});
  return make_tensor(reshape(may_repeat ? scatter_last(whole, values, reshape(places, flat), 0)
                                        : scatter(whole, values, reshape(places, flat), 0),
                             base.shape()));
}

Object apply_index(Tracer& tracer, const Object& object, const Objects& indices) {
  if (object.is<DType>()) {
    const bool one_list = indices.size() == 1 && indices[0].is<List>();
    return {TensorType{object.to_dtype(), (one_list ? indices[0] : make_list(indices)).to_sizes()}};
  }
  if (object.is<List>() && indices.size() == 1) {
    return index_list(tracer, object.to_list(), indices[0]);
  }
  return apart_from(object, make_tensor(index_tensor(tracer, tracer.to_value(object), indices)));
}

}  // namespace tape::compiler
