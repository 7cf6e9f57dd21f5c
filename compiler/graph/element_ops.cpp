#include <algorithm>

#include "compiler/graph/builder.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

Value as_float(Value value) { return is_float(value.type()) ? value : cast(value, DType::F32); }

Sizes common_shape(const Values& values) {
  Sizes shape;
  for (const Value value : values) {
    std::optional<Sizes> joined = broadcast_shapes(shape, value.shape());
    if (!joined) {
      fail(ErrorCode::BadInput, "cannot broadcast {}", join(values, " with ", describe));
    }
    shape = std::move(*joined);
  }
  return shape;
}

}  // namespace

std::string describe(Value value) { return to_string(value.type(), value.shape()); }

Value literal(Graph& graph, Scalar value, Sizes shape) {
  return graph.add({.op = Op::Literal, .type = value.type, .shape = std::move(shape), .value = value});
}

Value number(Value like, double value) {
  return literal(like.graph(), {like.type(), Scalar::of(compute_type(like.type()), value).bits});
}

Value constant(Graph& graph, HostTensor tensor) {
  if (tensor.count() == 1) {
    return literal(graph, tensor.at(0), sizes_of(tensor.shape()));
  }
  Node node{.op = Op::Data,
            .type = tensor.type(),
            .shape = sizes_of(tensor.shape()),
            .numbers = {std::ssize(graph.data)}};
  graph.data.push_back(std::move(tensor));
  return graph.add(std::move(node));
}

Value dimension(Graph& graph, const Size& size) {
  if (size.is_constant()) {
    return literal(graph, Scalar::of(DType::I64, size.constant()));
  }
  return graph.add({.op = Op::Dimension, .type = DType::I64, .shape = {}, .sizes = {size}});
}

Value iota(Graph& graph, const Size& count) { return graph.add({Op::Iota, DType::I64, {count}}); }

Value draw(Value seed, Value position, Sizes shape, bool normal) {
  return seed.graph().add({.op = Op::Random,
                           .type = DType::F32,
                           .shape = std::move(shape),
                           .inputs = {seed.id(), position.id()},
                           .numbers = {normal ? 1 : 0}});
}

DType promoted(DType left, DType right) {
  if (left == right || right == DType::Bool || (is_float(left) && !is_float(right))) {
    return left;
  }
  if (left == DType::Bool || (is_float(right) && !is_float(left))) {
    return right;
  }
  if (is_narrow_float(left) && is_narrow_float(right)) {
    return DType::F32;
  }
  if (is_signed_integer(left) == is_signed_integer(right)) {
    return bytes_of(left) > bytes_of(right) ? left : right;
  }
  const DType with_sign = is_signed_integer(left) ? left : right;
  const DType without = is_signed_integer(left) ? right : left;
  if (without == DType::U64) {
    fail(ErrorCode::BadInput, "no integer type holds both {} and u64; cast one of them", name_of(with_sign));
  }
  return promoted(with_sign, without == DType::U8    ? DType::I16
                             : without == DType::U16 ? DType::I32
                                                     : DType::I64);
}

Value cast(Value value, DType type) {
  return value.type() == type ? value : value.graph().add({Op::Cast, type, value.shape(), {value.id()}});
}

Value bitcast(Value value, DType type) {
  const DType from = value.type();
  if (bytes_of(from) != bytes_of(type) || ((from == DType::Bool) != (type == DType::Bool))) {
    fail(ErrorCode::BadInput, "the bits of {} cannot be read as {}", describe(value), name_of(type));
  }
  const auto step = [](Value input, DType to) {
    return is_float(input.type()) == is_float(to) ? cast(input, to)
                                                  : input.graph().add({.op = Op::Map,
                                                                       .type = to,
                                                                       .shape = input.shape(),
                                                                       .inputs = {input.id()},
                                                                       .function = Opcode::Bitcast,
                                                                       .value = {input.type(), 0}});
  };
  return from == type ? detach(value) : step(step(value, bits_type(type)), type);
}

Value map(Opcode function, Values arguments) {
  const std::span<Value> values = std::span(arguments).subspan(function == Opcode::Select ? 1 : 0);
  DType type = values[0].type();
  for (const Value value : values) {
    type = promoted(type, value.type());
  }
  if (info_of(function).domain == Domain::Float && !is_float(type)) {
    type = DType::F32;
  }
  if (type == DType::Bool && (function == Opcode::Add || function == Opcode::Multiply)) {
    function = function == Opcode::Add ? Opcode::Or : Opcode::And;
  }
  Node node{.op = Op::Map, .shape = common_shape(arguments), .function = function};
  std::ranges::transform(values, values.begin(), [&](Value value) { return cast(value, type); });
  std::vector<DType> types;
  for (const Value argument : arguments) {
    types.push_back(argument.type());
    node.inputs.push_back(broadcast_to(argument, node.shape).id());
  }
  node.type = result_type(function, types);
  return arguments[0].graph().add(std::move(node));
}

Value operator/(Value left, Value right) {
  return map(Opcode::Divide, {is_float(right.type()) ? left : as_float(left), right});
}

Value checked_index(Value index, const Size& limit) {
  if (!is_integer(index.type())) {
    fail(ErrorCode::BadInput, "indices must be integers, not {}", describe(index));
  }
  return index.graph().add({.op = Op::Check,
                            .type = DType::I64,
                            .shape = index.shape(),
                            .inputs = {cast(index, DType::I64).id()},
                            .sizes = {limit}});
}

Value detach(Value value) {
  return value.graph().add({Op::Detach, value.type(), value.shape(), {value.id()}});
}

}  // namespace tape::compiler
