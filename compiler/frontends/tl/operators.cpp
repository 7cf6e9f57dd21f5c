#include "compiler/frontends/tl/operators.h"

#include <algorithm>
#include <cmath>

#include "compiler/frontends/tl/carried.h"
#include "compiler/graph/builder.h"
#include "compiler/passes/autodiff.h"
#include "ops/definitions/scalar_math.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

constexpr std::size_t kMaxStringBytes = 1U << 20U;

bool is_weak(const Object& object) {
  return object.is_number() || (object.is<Tensor>() && object.as<Tensor>()->weak);
}

DType weak_type(const Object& object) {
  if (const auto* tensor = object.as<Tensor>()) {
    return tensor->value.type();
  }
  return object.is<bool>() ? DType::Bool : object.is<Size>() ? DType::I64 : DType::F32;
}

int category_of(DType type) { return is_float(type) ? 2 : static_cast<int>(type != DType::Bool); }

Object known_result(Opcode function, const Objects& arguments, bool real) {
  const std::size_t first = function == Opcode::Select ? 1 : 0;
  const auto values = std::span(arguments).subspan(first);
  const bool any_real = real || std::ranges::any_of(values, &Object::is<double>);
  const bool truths =
      info_of(function).domain != Domain::Number && std::ranges::all_of(values, &Object::is<bool>);
  const DType type = any_real ? DType::F64 : truths ? DType::Bool : DType::I64;
  std::vector<Scalar> scalars;
  for (const Object& argument : arguments) {
    const Scalar own = argument.is<Size>() ? Scalar::of(DType::I64, argument.to_integer())
                                           : Scalar::of(DType::F64, argument.to_real());
    scalars.push_back(own.cast(scalars.size() < first ? DType::Bool : type));
  }
  const Scalar result = apply_scalar(function, scalars);
  if (function == Opcode::Power && type == DType::I64 &&
      std::abs(std::pow(scalars[0].as<double>(), scalars[1].as<double>())) >= 0x1p63) {
    fail(ErrorCode::BadInput, "this power overflows 64 bits");
  }
  if (result.type == DType::Bool) {
    return {result.bits != 0};
  }
  return is_float(result.type) ? Object{result.as<double>()} : Object{Size(result.as<std::int64_t>())};
}

std::optional<Object> size_result(Opcode function, const Size& left, const Size& right) {
  const auto decided = [](bool yes, bool no) {
    return yes || no ? std::optional(Object{yes}) : std::nullopt;
  };
  switch (function) {
    case Opcode::Negate: return Object{-left};
    case Opcode::Add: return Object{left + right};
    case Opcode::Subtract: return Object{left - right};
    case Opcode::Multiply: return Object{left * right};
    case Opcode::Minimum: return Object{minimum(left, right)};
    case Opcode::Maximum: return Object{maximum(left, right)};
    case Opcode::Less: return decided(known_at_most(left + 1, right), known_at_most(right, left));
    case Opcode::LessEqual: return decided(known_at_most(left, right), known_at_most(right + 1, left));
    default: return std::nullopt;
  }
}

/// With `real`, integers become floats first.
Object tensor_result(Tracer& tracer, Opcode function, const Objects& arguments, bool real) {
  const std::size_t first = function == Opcode::Select ? 1 : 0;
  std::optional<DType> strong;
  DType weak = real ? DType::F32 : DType::Bool;
  Values values;
  for (const Object& argument : arguments) {
    values.push_back(tracer.to_value(argument));
    if (values.size() > first && is_weak(argument)) {
      weak = promoted(weak, weak_type(argument));
    } else if (values.size() > first) {
      strong = promoted(strong.value_or(values.back().type()), values.back().type());
    }
  }
  const DType type = strong && category_of(*strong) >= category_of(weak) ? *strong : weak;
  for (std::size_t index = first; index < values.size(); ++index) {
    const Object& argument = arguments[index];
    if (is_known_number(argument) && is_narrow_float(type)) {
      values[index] = literal(tracer.graph(), {type, Scalar::of(DType::F32, argument.to_real()).bits});
    } else if (!is_weak(argument)) {
      values[index] = cast(values[index], type);
    } else {
      // A size would lose digits in a narrow float, so the work is done in f32.
      values[index] = tracer.to_value(argument, compute_type(type));
    }
  }
  const Value value = map(function, values);
  Tensor result{.value = is_float(value.type()) ? cast(value, type) : value,
                .weak = std::ranges::all_of(arguments, is_weak)};
  if (result.weak && is_float(value.type())) {
    for (std::size_t index = first; index < values.size(); ++index) {
      values[index] = tracer.to_value(arguments[index], DType::F64);
    }
    result.precise = map(function, values);
  }
  return {result};
}

Object result_of(Tracer& tracer, Opcode function, const Objects& arguments, bool real) {
  if (!real && std::ranges::all_of(arguments, &Object::is<Size>)) {
    if (std::optional<Object> size =
            size_result(function, arguments.front().to_size(), arguments.back().to_size())) {
      return *size;
    }
  }
  return std::ranges::all_of(arguments, is_known_number) ? known_result(function, arguments, real)
                                                         : tensor_result(tracer, function, arguments, real);
}

/// Two sizes are equal only if they always are.
bool same(const Object& left, const Object& right) {
  if (left.is<Size>() && right.is<Size>()) {
    return left.to_size() == right.to_size();
  }
  if (is_known_number(left) && is_known_number(right)) {
    return left.to_real() == right.to_real();
  }
  if (left.is<List>() && right.is<List>()) {
    return std::ranges::equal(left.to_list(), right.to_list(), same);
  }
  if (left.is<Tensor>() && right.is<Tensor>()) {
    return left.as<Tensor>()->value.id() == right.as<Tensor>()->value.id();
  }
  return left.value.index() == right.value.index() && to_string(left) == to_string(right);
}

Object divided(std::string_view mark, const Object& left, const Object& right) {
  if (is_known_number(right) && right.to_real() == 0) {
    fail(ErrorCode::BadInput, "division by zero");
  }
  if (left.is<Size>() && right.is<Size>()) {
    const Size quotient = floor_divide(left.to_size(), right.to_size());
    return {mark == "//" ? quotient : left.to_size() - quotient * right.to_size()};
  }
  // The remainder is exact, whereas the quotient may round up to a whole number, as 1 / 0.1 does.
  const double divisor = right.to_real();
  const double rest = std::fmod(left.to_real(), divisor);
  const double quotient = std::round((left.to_real() - rest) / divisor);
  const bool overshoots = rest != 0 && (rest < 0) != (divisor < 0);
  if (mark == "//") {
    return {overshoots ? quotient - 1 : quotient};
  }
  return {overshoots ? rest + divisor : rest};
}

std::optional<Object> sequence_result(std::string_view mark, const Object& left, const Object& right) {
  if (mark == "in") {
    return Object{std::ranges::any_of(right.to_list(), [&](const Object& item) { return same(left, item); })};
  }
  if (mark == "+" && left.is<std::string>()) {
    std::string text = to_string(left) + to_string(right);
    if (text.size() > kMaxStringBytes) {
      fail(ErrorCode::BadInput, "a string holds at most {} bytes", kMaxStringBytes);
    }
    return Object{std::move(text)};
  }
  if (mark == "+" && left.is<List>() && right.is<List>()) {
    Objects items = left.to_list();
    items.insert(items.end(), right.to_list().begin(), right.to_list().end());
    return make_list(std::move(items));
  }
  if (mark != "*" || !left.is<List>() || !right.is<Size>()) {
    return std::nullopt;
  }
  check_list_weight((Size(right.to_integer()) * weight_of(left)).constant());
  const std::int64_t count = right.to_integer() * std::ssize(left.to_list());
  Objects items;
  for (std::int64_t index = 0; index < count; ++index) {
    items.push_back(left.to_list()[index % left.to_list().size()]);
  }
  return make_list(std::move(items));
}

}  // namespace

bool is_known_number(const Object& object) {
  return object.is_number() && (!object.is<Size>() || object.to_size().is_constant());
}

bool may_be_equal_at_run_time(const Object& left, const Object& right) {
  if (!left.is<Size>() || !right.is<Size>() || left.to_size() == right.to_size()) {
    return false;
  }
  return !known_at_most(left.to_size() + 1, right.to_size()) &&
         !known_at_most(right.to_size() + 1, left.to_size());
}

std::optional<Size> slack_of(const Object& condition) {
  const auto* tensor = condition.as<Tensor>();
  if (tensor == nullptr || !tensor->weak || tensor->value.node().op != Op::Map) {
    return std::nullopt;
  }
  Sizes sides;
  for (const Value side : tensor->value.inputs()) {
    if (side.type() != DType::I64 || (side.node().op != Op::Dimension && side.node().op != Op::Literal)) {
      return std::nullopt;
    }
    sides.push_back(side.node().op == Op::Dimension ? side.node().sizes[0]
                                                    : side.node().value.as<std::int64_t>());
  }
  Size gap = sides.back() - sides.front();
  switch (tensor->value.node().function) {
    case Opcode::Less: return gap - 1;
    case Opcode::LessEqual: return gap;
    case Opcode::Equal: return minimum(gap, -gap);
    case Opcode::NotEqual: return maximum(gap, -gap) - 1;
    default: return std::nullopt;
  }
}

Object apart_from(const Object& operand, Object result) {
  const auto* given = operand.as<Tensor>();
  const auto* tensor = result.as<Tensor>();
  if (given == nullptr || tensor == nullptr || tensor->weak || given->value.id() != tensor->value.id()) {
    return result;
  }
  return make_tensor(alias(tensor->value));
}

Object apply_function(Tracer& tracer, Opcode function, const Objects& arguments) {
  return result_of(tracer, function, arguments, info_of(function).domain == Domain::Float);
}

Object apply_unary(Tracer& tracer, std::string_view mark, const Object& operand) {
  if (mark == "not") {
    return operand.is<Tensor>() ? make_tensor(map(Opcode::Not, {condition_from(tracer, operand)}))
                                : Object{!operand.to_bool()};
  }
  return mark == "+" ? apart_from(operand, operand)
                     : apply_function(tracer, mark == "-" ? Opcode::Negate : Opcode::Not, {operand});
}

Object apply_binary(Tracer& tracer, std::string_view mark, const Object& left, const Object& right) {
  static const std::map<std::string_view, Opcode> kFunctions = {
      {"+", Opcode::Add},         {"-", Opcode::Subtract},   {"*", Opcode::Multiply},
      {"/", Opcode::Divide},      {"**", Opcode::Power},     {"&", Opcode::And},
      {"|", Opcode::Or},          {"^", Opcode::Xor},        {"<<", Opcode::ShiftLeft},
      {">>", Opcode::ShiftRight}, {"==", Opcode::Equal},     {"!=", Opcode::NotEqual},
      {"<", Opcode::Less},        {"<=", Opcode::LessEqual}, {">", Opcode::Less},
      {">=", Opcode::LessEqual}};
  if (std::optional<Object> sequence = sequence_result(mark, left, right)) {
    return *sequence;
  }
  if (mark == "@") {
    const Value rows = tracer.autocast(tracer.to_value(left));
    return make_tensor(matmul(rows, tracer.autocast(tracer.to_value(right))));
  }
  if (mark == "//" || mark == "%") {
    return divided(mark, left, right);
  }
  const auto numeric = [](const Object& object) {
    return object.is<Tensor>() || object.is_number() || object.is<List>();
  };
  if ((mark == "==" || mark == "!=") &&
      !((left.is<Tensor>() || right.is<Tensor>()) && numeric(left) && numeric(right))) {
    return {same(left, right) == (mark == "==")};
  }
  const bool real =
      mark == "/" || (mark == "**" && is_known_number(left) && is_known_number(right) && right.to_real() < 0);
  return result_of(tracer, kFunctions.at(mark),
                   mark == ">" || mark == ">=" ? Objects{right, left} : Objects{left, right}, real);
}

}  // namespace tape::compiler
