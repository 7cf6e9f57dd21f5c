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
/// Integer arguments of a float function become f32.
Value map(Opcode function, Values arguments);
Value checked_index(Value index, const Size& limit);
Value detach(Value value);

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

// Reductions and products. Reduced axes stay, with size 1.

/// Sums and products of integers are 64 bits wide.
Value reduce(Opcode reduction, Value value, Axes axes);
inline Value sum(Value value, Axes axes) { return reduce(Opcode::ReduceSum, value, std::move(axes)); }
Value mean(Value value, const Axes& axes);
Value matmul(Value left, Value right);

// Composites

Value softmax(Value value, std::int64_t axis, bool logarithm);
Value normalize(Value value, double epsilon, bool centred);
/// One loss for each label. Classes lie along the last axis of `logits`.
Value cross_entropy(Value logits, Value labels);
Value arg_extreme(Opcode reduction, Value value, std::int64_t axis);

}  // namespace tape::compiler
