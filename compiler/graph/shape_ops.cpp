#include <algorithm>
#include <numeric>

#include "compiler/graph/builder.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {

std::int64_t checked_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::BadInput, "axis {} is out of range for rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Axes all_axes(Value value) {
  Axes axes(value.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Value broadcast_to(Value value, const Sizes& shape) {
  if (broadcast_shapes(value.shape(), shape) != shape) {
    fail(ErrorCode::BadInput, "cannot broadcast {} to {}", describe(value), to_string(shape));
  }
  Sizes same_rank = value.shape();
  same_rank.insert(same_rank.begin(), shape.size() - same_rank.size(), 1);
  value = reshape(value, same_rank);
  return same_rank == shape ? value : value.graph().add({Op::Broadcast, value.type(), shape, {value.id()}});
}

Value reshape(Value value, Sizes shape) {
  if (shape == value.shape()) {
    return value;
  }
  const std::string wanted = to_string(shape);
  const auto free = std::ranges::find(shape, -1);
  if (free != shape.end()) {
    *free = 1;
    *free = exact_quotient(value.node().count(), product_of(shape)).value_or(-1);
  }
  const bool negative = std::ranges::any_of(shape, [](const Size& size) { return size.range().upper < 0; });
  if (negative || product_of(shape) != value.node().count()) {
    fail(ErrorCode::BadInput, "cannot reshape {} to {}", describe(value), wanted);
  }
  return value.graph().add({Op::Reshape, value.type(), std::move(shape), {value.id()}});
}

Value permute(Value value, Axes order) {
  Sizes shape;
  for (std::int64_t& axis : order) {
    axis = checked_axis(axis, value.rank());
    shape.push_back(value.shape()[axis]);
  }
  if (!std::ranges::is_permutation(order, all_axes(value))) {
    fail(ErrorCode::BadInput, "[{}] does not name each axis of {} once", join(order), describe(value));
  }
  if (order == all_axes(value)) {
    return value;
  }
  return value.graph().add(
      {.op = Op::Permute, .type = value.type(), .shape = shape, .inputs = {value.id()}, .numbers = order});
}

Value transpose(Value value, std::int64_t first, std::int64_t second) {
  Axes order = all_axes(value);
  std::swap(order[checked_axis(first, value.rank())], order[checked_axis(second, value.rank())]);
  return permute(value, std::move(order));
}

Value slice(Value value, Sizes starts, Axes steps, Sizes shape) {
  return value.graph().add({.op = Op::Slice,
                            .type = value.type(),
                            .shape = std::move(shape),
                            .inputs = {value.id()},
                            .numbers = std::move(steps),
                            .sizes = std::move(starts)});
}

Value pad(Value value, Sizes starts, Axes steps, Sizes shape, Scalar fill) {
  return value.graph().add({.op = Op::Pad,
                            .type = value.type(),
                            .shape = std::move(shape),
                            .inputs = {value.id()},
                            .numbers = std::move(steps),
                            .sizes = std::move(starts),
                            .value = fill.cast(value.type())});
}

Value concat(Values parts, std::int64_t axis) {
  if (parts.empty()) {
    fail(ErrorCode::BadInput, "there is nothing to join");
  }
  axis = checked_axis(axis, parts[0].rank());
  Node node{.op = Op::Concat, .type = parts[0].type(), .shape = parts[0].shape(), .numbers = {axis}};
  Size total = 0;
  for (const Value part : parts) {
    if (part.rank() == parts[0].rank()) {
      node.shape[axis] = part.shape()[axis];
    }
    if (part.shape() != node.shape) {
      fail(ErrorCode::BadInput, "cannot join {} and {} along axis {}", describe(parts[0]), describe(part),
           axis);
    }
    total = total + part.shape()[axis];
    node.type = promoted(node.type, part.type());
  }
  node.shape[axis] = total;
  for (const Value part : parts) {
    node.inputs.push_back(cast(part, node.type).id());
  }
  return parts[0].graph().add(std::move(node));
}

Value unsqueeze(Value value, std::int64_t axis) {
  Sizes shape = value.shape();
  shape.insert(shape.begin() + checked_axis(axis, value.rank() + 1), 1);
  return reshape(value, std::move(shape));
}

Value stack(Values parts) {
  std::ranges::transform(parts, parts.begin(), [](Value part) { return unsqueeze(part, 0); });
  return concat(std::move(parts), 0);
}

Value narrow(Value value, std::int64_t axis, const Size& start, const Size& count) {
  return slice(value, with_size(Sizes(value.rank(), 0), axis, start), Axes(value.rank(), 1),
               with_size(value.shape(), axis, count));
}

Value zeros(Graph& graph, const TensorType& type) {
  return literal(graph, Scalar::of(type.type, 0), type.shape);
}

Value iota_along(Graph& graph, const Size& count, std::int64_t axis, std::int64_t rank) {
  return reshape(iota(graph, count), with_size(Sizes(rank, 1), axis, count));
}

}  // namespace tape::compiler
