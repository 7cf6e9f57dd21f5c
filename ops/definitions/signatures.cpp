#include "ops/definitions/signatures.h"

#include <algorithm>

namespace tape {

bool accepts(Domain domain, DType type) {
  switch (domain) {
    case Domain::Number: return type != DType::Bool;
    case Domain::Float: return is_float(type);
    case Domain::Integer: return is_integer(type);
    case Domain::Bits: return !is_float(type);
    case Domain::Any: break;
  }
  return true;
}

DType result_type(Opcode opcode, std::span<const DType> arguments) {
  const OpcodeInfo& info = info_of(opcode);
  const bool selects = opcode == Opcode::Select;
  if (arguments.size() == info.arguments && (!selects || arguments[0] == DType::Bool)) {
    const std::span<const DType> values = arguments.subspan(selects ? 1 : 0);
    const DType type = values[0];
    const bool alike = std::ranges::count(values, type) == std::ssize(values) && accepts(info.domain, type);
    if (alike && opcode != Opcode::RandomBits) {
      return is_comparison(opcode) ? DType::Bool : type;
    }
    if (alike && type == DType::U64) {
      return DType::U32;
    }
  }
  fail(ErrorCode::BadInput, "{} does not take ({})", info.name,
       join(arguments, ", ", [](DType type) { return name_of(type); }));
}

Scalar identity_of(Opcode reduction, DType type) {
  if (reduction == Opcode::ReduceSum || reduction == Opcode::ReduceProduct) {
    return Scalar::of(type, reduction == Opcode::ReduceSum ? 0 : 1);
  }
  const bool lowest = reduction == Opcode::ReduceMaximum;
  if (type == DType::Bool) {
    return Scalar::of(type, !lowest);
  }
  // Casts saturate, so the infinities give an integer type's ends.
  return Scalar::of(type, (lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
}

Opcode combiner_of(Opcode reduction) {
  switch (reduction) {
    case Opcode::ReduceSum: return Opcode::Add;
    case Opcode::ReduceProduct: return Opcode::Multiply;
    case Opcode::ReduceMaximum: return Opcode::Maximum;
    default: return Opcode::Minimum;
  }
}

std::optional<Sizes> broadcast_shapes(const Sizes& left, const Sizes& right) {
  Sizes shape = left.size() >= right.size() ? left : right;
  const Sizes& shorter = left.size() >= right.size() ? right : left;
  for (std::size_t axis = shape.size() - shorter.size(); const Size& size : shorter) {
    if (shape[axis] == 1) {
      shape[axis] = size;
    } else if (size != 1 && size != shape[axis]) {
      return std::nullopt;
    }
    ++axis;
  }
  return shape;
}

}  // namespace tape
