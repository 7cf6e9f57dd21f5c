#include <algorithm>

#include "compiler/graph/builder.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

void require_float_rows(Value value) {
  if (!is_float(value.type()) || value.rank() == 0) {
    fail(ErrorCode::BadInput, "it needs floats with at least one axis, not {}", describe(value));
  }
}

Sizes followed_by(Sizes shape, const Sizes& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

/// Both have rank 2 or more and one type, and their inner sizes agree.
Value batched_product(Value left, Value right, const Sizes& batch) {
  const Size rows = left.shape().end()[-2];
  const Size depth = left.shape().back();
  const Size columns = right.shape().back();
  const Sizes shape = followed_by(batch, {rows, columns});
  if (!is_float(left.type())) {
    return reshape(cast(sum(unsqueeze(left, -1) * unsqueeze(right, -3), {-2}), left.type()), shape);
  }
  Node node{Op::Matmul, left.type(), shape};
  if (right.rank() == 2) {
    // One tall product runs faster than a batch, and so does its gradient.
    node.shape = {product_of(batch) * rows, columns};
    node.inputs = {reshape(left, {node.shape[0], depth}).id(), right.id()};
  } else {
    node.inputs = {broadcast_to(left, followed_by(batch, {rows, depth})).id(),
                   broadcast_to(right, followed_by(batch, {depth, columns})).id()};
  }
  return reshape(left.graph().add(std::move(node)), shape);
}

}  // namespace

Value reduce(Opcode reduction, Value value, Axes axes) {
  if (!is_float(value.type()) && value.type() != DType::U64 && info_of(reduction).domain == Domain::Number) {
    value = cast(value, DType::I64);
  }
  Sizes shape = value.shape();
  for (std::int64_t& axis : axes) {
    axis = checked_axis(axis, value.rank());
    shape[axis] = 1;
  }
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) {
    fail(ErrorCode::BadInput, "the axes [{}] repeat one", join(axes));
  }
  return value.graph().add(
      {Op::Reduce, value.type(), std::move(shape), {value.id()}, reduction, std::move(axes)});
}

Value mean(Value value, const Axes& axes) {
  const DType type = is_float(value.type()) ? value.type() : DType::F32;
  Size count = 1;
  for (const std::int64_t axis : axes) {
    count = count * value.shape()[checked_axis(axis, value.rank())];
  }
  return cast(sum(cast(value, compute_type(type)), axes) / dimension(value.graph(), count), type);
}

Value matmul(Value left, Value right) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorCode::BadInput, "cannot multiply {} by {}: {}", describe(left), describe(right), reason);
  };
  if (left.rank() == 0 || right.rank() == 0) {
    refuse("a scalar is not a matrix");
  }
  const DType common = promoted(left.type(), right.type());
  const DType type = is_float8(common) ? DType::F32 : common;
  const Value rows = cast(left.rank() == 1 ? unsqueeze(left, 0) : left, type);
  const Value columns = cast(right.rank() == 1 ? unsqueeze(right, 1) : right, type);
  if (rows.shape().back() != columns.shape().end()[-2]) {
    refuse(fmt::format("the inner sizes {} and {} differ", to_string(rows.shape().back()),
                       to_string(columns.shape().end()[-2])));
  }
  const std::optional<Sizes> batch = broadcast_shapes({rows.shape().begin(), rows.shape().end() - 2},
                                                      {columns.shape().begin(), columns.shape().end() - 2});
  if (!batch) {
    refuse("their leading axes do not broadcast");
  }
  Sizes shape = *batch;
  if (left.rank() > 1) {
    shape.push_back(rows.shape().end()[-2]);
  }
  if (right.rank() > 1) {
    shape.push_back(columns.shape().back());
  }
  return reshape(batched_product(rows, columns, *batch), shape);
}

Value softmax(Value value, std::int64_t axis, bool logarithm) {
  require_float_rows(value);
  return value.graph().add({.op = logarithm ? Op::LogSoftmax : Op::Softmax,
                            .type = value.type(),
                            .shape = value.shape(),
                            .inputs = {value.id()},
                            .numbers = {checked_axis(axis, value.rank())}});
}

Value normalize(Value value, double epsilon, bool centred) {
  require_float_rows(value);
  return value.graph().add({.op = Op::Normalize,
                            .type = value.type(),
                            .shape = value.shape(),
                            .inputs = {value.id()},
                            .numbers = {centred ? 1 : 0},
                            .value = Scalar::of(compute_type(value.type()), epsilon)});
}

Value cross_entropy(Value logits, Value labels) {
  require_float_rows(logits);
  if (followed_by(labels.shape(), {logits.shape().back()}) != logits.shape()) {
    fail(ErrorCode::BadInput, "logits {} need one label for each row, not {}", describe(logits),
         describe(labels));
  }
  const Value column = unsqueeze(checked_index(labels, logits.shape().back()), -1);
  return reshape(
      logits.graph().add({Op::CrossEntropy, logits.type(), column.shape(), {logits.id(), column.id()}}),
      labels.shape());
}

Value arg_extreme(Opcode reduction, Value value, std::int64_t axis) {
  const Value rows = transpose(value, axis, -1);
  value.graph().require(rows.shape().back() - 1,
                        fmt::format("axis {} of {} is empty, so it has no extreme", axis, describe(value)));
  return transpose(
      value.graph().add({Op::ArgExtreme, DType::I64, with_size(rows.shape(), -1, 1), {rows.id()}, reduction}),
      axis, -1);
}

}  // namespace tape::compiler
