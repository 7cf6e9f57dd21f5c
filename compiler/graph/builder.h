// Adds nodes to a graph with NumPy's broadcasting and PyTorch's type promotion. Axes may be negative.
// A misuse throws an Error that gives the shapes; the caller adds the op and the place.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

using Axes = std::vector<std::int64_t>;

std::string describe(Value value);
std::int64_t checked_axis(std::int64_t axis, std::int64_t rank);
Axes all_axes(Value value);

// Sources

Value literal(Graph& graph, Scalar value, Sizes shape = {});
/// A scalar of the type of `like`. For a narrow float it keeps the precision of f32.
Value number(Value like, double value);
Value constant(Graph& graph, HostTensor tensor);
Value dimension(Graph& graph, const Size& size);
Value iota(Graph& graph, const Size& count);
Value draw(Value seed, Value position, Sizes shape, bool normal);

// Element by element

DType promoted(DType left, DType right);
Value cast(Value value, DType type);
/// The same bytes as another type of that size. It has no gradient.
Value bitcast(Value value, DType type);
/// Integer arguments of a float function become f32.
Value map(Opcode function, Values arguments);
Value checked_index(Value index, const Size& limit);
Value detach(Value value);
/// Narrow floats become f32.
inline Value widened(Value value) { return cast(value, compute_type(value.type())); }

inline Value operator-(Value value) { return map(Opcode::Negate, {value}); }
inline Value operator+(Value left, Value right) { return map(Opcode::Add, {left, right}); }
inline Value operator-(Value left, Value right) { return map(Opcode::Subtract, {left, right}); }
inline Value operator*(Value left, Value right) { return map(Opcode::Multiply, {left, right}); }
/// True division: integers become f32.
Value operator/(Value left, Value right);
inline Value operator+(Value left, double right) { return left + number(left, right); }
inline Value operator*(Value left, double right) { return left * number(left, right); }
inline Value operator-(double left, Value right) { return number(right, left) - right; }
inline Value operator/(double left, Value right) { return number(right, left) / right; }
inline Value where(Value condition, Value yes, Value no) { return map(Opcode::Select, {condition, yes, no}); }
inline Value equal(Value left, Value right) { return map(Opcode::Equal, {left, right}); }
inline Value less(Value left, Value right) { return map(Opcode::Less, {left, right}); }

// Shapes

Value broadcast_to(Value value, const Sizes& shape);
/// One dimension may be -1.
Value reshape(Value value, Sizes shape);
Value permute(Value value, Axes order);
Value transpose(Value value, std::int64_t first = -2, std::int64_t second = -1);
/// The caller makes sure that the slice lies inside `value`, and the padded value inside `shape`.
Value slice(Value value, Sizes starts, Axes steps, Sizes shape);
Value pad(Value value, Sizes starts, Axes steps, Sizes shape, Scalar fill);
Value concat(Values parts, std::int64_t axis);
Value unsqueeze(Value value, std::int64_t axis);
Value stack(Values parts);
/// `count` elements from `start` along one axis.
Value narrow(Value value, std::int64_t axis, const Size& start, const Size& count);
/// Reversed along one axis, which is not negative.
inline Value flip(Value value, std::int64_t axis) {
  Sizes starts(value.rank(), 0);
  Axes steps(value.rank(), 1);
  starts[axis] = value.shape()[axis] - 1;
  steps[axis] = -1;
  return slice(value, starts, steps, value.shape());
}
Value zeros(Graph& graph, const TensorType& type);
/// 0, 1, 2, ... along one axis of `rank`.
Value iota_along(Graph& graph, const Size& count, std::int64_t axis, std::int64_t rank);
inline Sizes with_size(Sizes shape, std::int64_t axis, const Size& size) {
  shape[checked_axis(axis, std::ssize(shape))] = size;
  return shape;
}

// Indices. They have the rank of what they index, broadcast along the other axes, and are not checked here.

Value gather(Value table, Value indices, std::int64_t axis);
/// The indices must be distinct. With no base they must name every place.
Value scatter(std::optional<Value> base, Value values, Value indices, std::int64_t axis);
/// The sums start from `base`, or else from zeros.
Value scatter_add(Value values, Value indices, std::int64_t axis, const Size& size,
                  std::optional<Value> base = {});
/// Of equal indices, the last one wins.
Value scatter_last(Value base, Value values, Value indices, std::int64_t axis);

struct Windows {
  std::int64_t axis;
  std::int64_t step;
  std::int64_t dilation;
};

Value window(Value value, const Size& size, Windows windows);
/// `length` is that of the axis that the windows came from.
Value fold(Value value, const Size& length, Windows windows);
/// These two work along the last axis.
Value argsort(Value value, bool descending);
Value search_sorted(Value sorted, Value values, bool right);

// Reductions and products. Reduced axes stay, with size 1.

/// Sums and products of integers are 64 bits wide.
Value reduce(Opcode reduction, Value value, Axes axes);
inline Value sum(Value value, Axes axes) { return reduce(Opcode::ReduceSum, value, std::move(axes)); }
Value mean(Value value, const Axes& axes);
Value matmul(Value left, Value right);

// Derived ops

Value softmax(Value value, std::int64_t axis, bool logarithm);
Value normalize(Value value, double epsilon, bool centred);
/// One loss for each label. Classes lie along the last axis of `logits`.
Value cross_entropy(Value logits, Value labels);
Value arg_extreme(Opcode reduction, Value value, std::int64_t axis);
Value einsum(std::string_view equation, const Values& operands);

// Composites

/// The op `name` of ops/definitions/composites. The inputs must be just as its shape rule asks.
Values composite(std::string_view name, const Values& inputs, Attributes attributes = {});
/// A new Result of a node that has results.
Value result_of(Value whole, std::size_t number);
/// The type that all promote to. Throws unless it is a float.
DType promoted_float(const Values& values);

}  // namespace tape::compiler
