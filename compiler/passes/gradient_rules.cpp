#include "compiler/passes/gradient_rules.h"

#include <algorithm>
#include <numbers>

#include "compiler/graph/builder.h"
#include "compiler/passes/composites.h"

namespace tape::compiler {
namespace {

// In this file `g` is the gradient with respect to the node `y`, and `which` picks one of its inputs.

Value unary(Opcode function, Value x) { return map(function, {x}); }
Value zero(Value like) { return number(like, 0); }

/// As in PyTorch, equal arguments share the gradient.
Value extreme_gradient(Value g, Value own, Value other, bool minimum) {
  return where(minimum ? less(other, own) : less(own, other), zero(g), where(equal(own, other), g * 0.5, g));
}

Value power_gradient(Value y, Value g, std::size_t which) {
  const Value base = y.input(0);
  const Value exponent = y.input(1);
  // The side that is not taken gets a harmless argument too, or its own gradient would be NaN.
  if (which == 0) {
    const Value flat = equal(exponent, zero(y));
    return where(flat, zero(y),
                 g * exponent * map(Opcode::Power, {base, where(flat, zero(y), exponent + -1)}));
  }
  const Value flat = map(Opcode::And, {equal(base, zero(y)), map(Opcode::LessEqual, {zero(y), exponent})});
  return g * y * unary(Opcode::Log, where(flat, number(y, 1), base));
}

/// As in PyTorch, it is 0 at the origin.
Value angle_gradient(Value g, Value own, Value other) {
  const Value squares = own * own + other * other;
  const Value at_origin = equal(squares, zero(g));
  return where(at_origin, zero(g), g * other / where(at_origin, number(g, 1), squares));
}

Value map_gradient(Value y, Value g, std::size_t which) {
  const Value x = y.input(which);
  const Value other = y.input(y.node().inputs.size() == 1 || which == 1 ? 0 : 1);
  const Opcode function = y.node().function;
  switch (function) {
    case Opcode::Negate: return -g;
    case Opcode::Abs: return g * unary(Opcode::Sign, x);
    case Opcode::Relu: return where(map(Opcode::LessEqual, {y, zero(y)}), zero(y), g);
    case Opcode::Exp: return g * y;
    case Opcode::Expm1: return g * (y + 1);
    case Opcode::Log: return g / x;
    case Opcode::Log1p: return g / (x + 1);
    case Opcode::Sqrt: return g / (y * 2);
    case Opcode::Rsqrt: return g * (y * y * y * -0.5);
    case Opcode::Sin: return g * unary(Opcode::Cos, x);
    case Opcode::Cos: return -g * unary(Opcode::Sin, x);
    case Opcode::Tan: return g * (y * y + 1);
    case Opcode::Asin: return g * unary(Opcode::Rsqrt, 1 - x * x);
    case Opcode::Acos: return -g * unary(Opcode::Rsqrt, 1 - x * x);
    case Opcode::Atan: return g / (x * x + 1);
    case Opcode::Sinh: return g * unary(Opcode::Cosh, x);
    case Opcode::Cosh: return g * unary(Opcode::Sinh, x);
    case Opcode::Tanh: return g * (1 - y * y);
    case Opcode::Asinh: return g * unary(Opcode::Rsqrt, x * x + 1);
    case Opcode::Acosh: return g * unary(Opcode::Rsqrt, x * x + -1);
    case Opcode::Atanh: return g / (1 - x * x);
    case Opcode::Erf: return g * (unary(Opcode::Exp, -(x * x)) * (2 * std::numbers::inv_sqrtpi));
    case Opcode::Sigmoid: return g * (y * (1 - y));
    case Opcode::Add: return g;
    case Opcode::Subtract: return which == 0 ? g : -g;
    case Opcode::Multiply: return g * other;
    case Opcode::Divide: return which == 0 ? g / other : -g * (y / x);
    case Opcode::Remainder: return which == 0 ? g : -g * unary(Opcode::Trunc, other / x);
    case Opcode::Power: return power_gradient(y, g, which);
    case Opcode::Minimum:
    case Opcode::Maximum: return extreme_gradient(g, x, other, function == Opcode::Minimum);
    case Opcode::Atan2: return angle_gradient(which == 0 ? g : -g, x, other);
    case Opcode::Select: return which == 1 ? where(y.input(0), g, zero(y)) : where(y.input(0), zero(y), g);
    case Opcode::Fma: return which == 2 ? g : g * other;
    case Opcode::Sign:
    case Opcode::Floor:
    case Opcode::Ceil:
    case Opcode::Trunc:
    case Opcode::Round: return zero(y);
    default: fail(ErrorCode::Internal, "{} has no gradient rule", name_of(function));
  }
}

/// The product of all the other elements, without dividing by a zero.
Value product_gradient(Value y, Value g) {
  const Value x = y.input();
  const Value is_zero = equal(x, zero(x));
  const Value nonzero = where(is_zero, number(x, 1), x);
  const Value others = g * (reduce(Opcode::ReduceProduct, nonzero, y.node().numbers) / nonzero);
  const Value other_zeros = sum(is_zero, y.node().numbers) - cast(is_zero, DType::I64);
  // A lone zero among the others stays a factor, since a second derivative varies it.
  const Value zeros = where(is_zero, x, zero(x));
  const Value lone_zero = sum(zeros, y.node().numbers) - zeros;
  return where(equal(other_zeros, zero(other_zeros)), others,
               where(equal(other_zeros, number(other_zeros, 1)), others * lone_zero, zero(x)));
}

Value reduce_gradient(Value y, Value g) {
  if (y.node().function == Opcode::ReduceSum) {
    return g;
  }
  if (y.node().function == Opcode::ReduceProduct) {
    return product_gradient(y, g);
  }
  const Value reached = equal(y.input(), y);
  return where(reached, g / sum(reached, y.node().numbers), zero(y));
}

Value broadcast_gradient(Value y, Value g) {
  Axes repeated = all_axes(y);
  std::erase_if(repeated, [&](std::int64_t axis) { return y.input().shape()[axis] == y.shape()[axis]; });
  return sum(g, repeated);
}

Value permute_gradient(Value y, Value g) {
  Axes inverse = all_axes(y);
  std::ranges::sort(inverse, {}, [&](std::int64_t axis) { return y.node().numbers[axis]; });
  return permute(g, inverse);
}

Value concat_gradient(Value y, Value g, std::size_t which) {
  const std::int64_t axis = y.node().numbers[0];
  Sizes starts(y.rank(), 0);
  for (std::size_t earlier = 0; earlier < which; ++earlier) {
    starts[axis] = starts[axis] + y.input(earlier).shape()[axis];
  }
  return slice(g, starts, Axes(y.rank(), 1), y.input(which).shape());
}

/// For a transposed operand the product is formed transposed too, so that it lands in the layout of
/// the tensor underneath.
Value matmul_gradient(Value y, Value g, std::size_t which) {
  const Value left = which == 0 ? g : transpose(y.input(0));
  const Value right = which == 0 ? transpose(y.input(1)) : g;
  const Node& operand = y.input(which).node();
  if (operand.op == Op::Permute && operand.numbers.end()[-2] == y.rank() - 1) {
    return transpose(matmul(transpose(right), transpose(left)));
  }
  return matmul(left, right);
}

Value indexing_gradient(Value y, Value g, std::size_t which) {
  const Node& node = y.node();
  const std::int64_t axis = node.numbers[0];
  switch (node.op) {
    case Op::Gather: {
      // Indices that are repeated along other axes are then sorted only once.
      const Value indices = y.input(1);
      const bool repeated =
          indices.node().op == Op::Broadcast && indices.input().shape()[axis] == indices.shape()[axis];
      return scatter_add(g, repeated ? indices.input() : indices, axis, y.input().shape()[axis]);
    }
    case Op::Scatter: return which == 0 ? gather(g, y.input(1), axis) : scatter(g, zero(g), y.input(1), axis);
    case Op::Window: return fold(g, y.input().shape()[axis], {axis, node.numbers[1], node.numbers[2]});
    default: return window(g, y.input().shape().back(), {axis, node.numbers[1], node.numbers[2]});
  }
}

}  // namespace

Value input_gradient(Value y, Value g, std::size_t which) {
  const Node& node = y.node();
  const Value x = y.input(which);
  switch (node.op) {
    case Op::Map: return map_gradient(y, g, which);
    case Op::External:
    case Op::Copy:
    case Op::Cast: return cast(g, x.type());
    case Op::Broadcast: return broadcast_gradient(y, g);
    case Op::Reshape: return reshape(g, x.shape());
    case Op::Permute: return permute_gradient(y, g);
    case Op::Slice: return pad(g, node.sizes, node.numbers, x.shape(), Scalar::of(g.type(), 0));
    case Op::Pad: return slice(g, node.sizes, node.numbers, x.shape());
    case Op::Concat: return concat_gradient(y, g, which);
    case Op::Reduce: return reduce_gradient(y, g);
    case Op::Matmul: return matmul_gradient(y, g, which);
    case Op::Gather:
    case Op::Scatter:
    case Op::Window:
    case Op::Fold: return indexing_gradient(y, g, which);
    default: return composite_gradient(y, g);
  }
}

}  // namespace tape::compiler
