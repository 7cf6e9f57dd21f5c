// What each scalar function computes, for constant folding and the CPU back end. T is a compute type.
#pragma once

#include <cmath>
#include <span>

#include "base/dtype.h"
#include "ops/definitions/philox.h"
#include "schema/opcode.h"

namespace tape {

/// The function's value. `arguments` must suit it. Narrow floats are not rounded.
Scalar apply_scalar(Opcode opcode, std::span<const Scalar> arguments);

namespace scalar {

template <typename T>
inline constexpr bool kFloat = std::is_floating_point_v<T>;

/// Integers compute in an unsigned type, where overflow wraps.
template <typename T>
using Wrapping =
    std::conditional_t<kFloat<T>, T, std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>;

/// Function<opcode>::apply is the definition.
template <Opcode>
struct Function;

template <Domain Kind, typename T>
inline constexpr bool kInDomain = Kind == Domain::Any || (Kind == Domain::Float && kFloat<T>) ||
                                  (Kind == Domain::Bits && !kFloat<T>) ||
                                  (!std::is_same_v<T, bool> &&
                                   (Kind == Domain::Number || (Kind == Domain::Integer && !kFloat<T>)));

template <typename T>
T negative(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <typename T>
T absolute(T a) {
  if constexpr (kFloat<T>) {
    return std::abs(a);
  } else {
    return a > 0 ? a : negative(a);
  }
}

template <typename T>
T quotient(T a, T b) {
  if constexpr (!kFloat<T>) {
    if (b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1))) {
      return b == 0 ? 0 : negative(a);
    }
  }
  return static_cast<T>(a / b);
}

template <typename T>
T remainder(T a, T b) {
  if constexpr (kFloat<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1)) ? 0 : static_cast<T>(a % b);
  }
}

template <typename T>
T power(T a, T b) {
  if constexpr (kFloat<T>) {
    return std::pow(a, b);
  } else {
    if (std::is_signed_v<T> && static_cast<std::int64_t>(b) < 0 && absolute(a) != 1) {
      return 0;
    }
    Wrapping<T> result = 1;
    Wrapping<T> base = static_cast<std::make_unsigned_t<T>>(a);
    for (auto bits = static_cast<std::make_unsigned_t<T>>(b); bits != 0; bits /= 2, base *= base) {
      result *= bits % 2 == 1 ? base : 1;
    }
    return static_cast<T>(result);
  }
}

template <typename T>
bool shifts_all_out(T count) {
  return static_cast<std::uint64_t>(count) >= 8 * sizeof(T);
}

template <typename T>
T inverted(T a) {
  if constexpr (std::is_same_v<T, bool>) {
    return !a;
  } else {
    return static_cast<T>(~a);
  }
}

#define TAPE_DEFINE(opcode, Result, parameters, expression) \
  template <>                                               \
  struct Function<Opcode::opcode> {                         \
    template <typename T>                                   \
    static Result apply parameters {                        \
      return static_cast<Result>(expression);               \
    }                                                       \
  };
#define TAPE_UNARY(opcode, expression) TAPE_DEFINE(opcode, T, (T a), expression)
#define TAPE_BINARY(opcode, expression) TAPE_DEFINE(opcode, T, (T a, T b), expression)

TAPE_UNARY(Negate, negative(a))
TAPE_UNARY(Abs, absolute(a))
TAPE_UNARY(Sign, a > 0 ? 1 : (a <= 0 && a != 0 ? -1 : a))
TAPE_UNARY(Relu, a <= 0 ? 0 : a)
TAPE_UNARY(Exp, std::exp(a))
TAPE_UNARY(Expm1, std::expm1(a))
TAPE_UNARY(Log, std::log(a))
TAPE_UNARY(Log1p, std::log1p(a))
TAPE_UNARY(Sqrt, std::sqrt(a))
TAPE_UNARY(Rsqrt, 1 / std::sqrt(a))
TAPE_UNARY(Sin, std::sin(a))
TAPE_UNARY(Cos, std::cos(a))
TAPE_UNARY(Tan, std::tan(a))
TAPE_UNARY(Asin, std::asin(a))
TAPE_UNARY(Acos, std::acos(a))
TAPE_UNARY(Atan, std::atan(a))
TAPE_UNARY(Sinh, std::sinh(a))
TAPE_UNARY(Cosh, std::cosh(a))
TAPE_UNARY(Tanh, std::tanh(a))
TAPE_UNARY(Asinh, std::asinh(a))
TAPE_UNARY(Acosh, std::acosh(a))
TAPE_UNARY(Atanh, std::atanh(a))
TAPE_UNARY(Erf, std::erf(a))
TAPE_UNARY(Sigmoid, 1 / (1 + std::exp(-a)))
TAPE_UNARY(Floor, std::floor(a))
TAPE_UNARY(Ceil, std::ceil(a))
TAPE_UNARY(Trunc, std::trunc(a))
TAPE_UNARY(Round, std::nearbyint(a))
TAPE_BINARY(Add, static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b))
TAPE_BINARY(Subtract, static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b))
TAPE_BINARY(Multiply, static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b))
TAPE_BINARY(Divide, quotient(a, b))
TAPE_BINARY(Remainder, remainder(a, b))
TAPE_BINARY(Power, power(a, b))
TAPE_BINARY(Minimum, ((a < b) | (a != a)) ? a : b)  // NOLINT(misc-redundant-expression)
TAPE_BINARY(Maximum, ((a > b) | (a != a)) ? a : b)  // NOLINT(misc-redundant-expression)
TAPE_BINARY(Atan2, std::atan2(a, b))
TAPE_DEFINE(Equal, bool, (T a, T b), a == b)
TAPE_DEFINE(NotEqual, bool, (T a, T b), a != b)
TAPE_DEFINE(Less, bool, (T a, T b), a < b)
TAPE_DEFINE(LessEqual, bool, (T a, T b), a <= b)
TAPE_UNARY(Not, inverted(a))
TAPE_BINARY(And, (a & b))
TAPE_BINARY(Or, a | b)
TAPE_BINARY(Xor, a ^ b)
TAPE_BINARY(ShiftLeft, shifts_all_out(b) ? 0 : static_cast<Wrapping<T>>(a) << b)
TAPE_BINARY(ShiftRight, shifts_all_out(b) ? a >> (8 * sizeof(T) - 1) >> 1 : a >> b)
TAPE_DEFINE(Select, T, (bool condition, T a, T b), condition ? a : b)
TAPE_DEFINE(Fma, T, (T a, T b, T c), std::fma(a, b, c))
TAPE_DEFINE(RandomBits, std::uint32_t, (T seed, T position), philox_word(seed, position))

#undef TAPE_BINARY
#undef TAPE_UNARY
#undef TAPE_DEFINE

/// Calls `visitor` with Function<opcode>::apply<T> as a constant, or gives a default Result if the
/// function does not take T.
template <typename T, typename Result, typename Visitor>
Result visit_function(Opcode opcode, Visitor visitor) {
  switch (opcode) {
#define TAPE_CASE(enumerator, name, arguments, domain)                    \
  case Opcode::enumerator:                                                \
    if constexpr (kInDomain<Domain::domain, T>) {                         \
      constexpr auto kApply = &Function<Opcode::enumerator>::apply<T>;    \
      return visitor(std::integral_constant<decltype(kApply), kApply>()); \
    }                                                                     \
    break;
    TAPE_SCALAR_FUNCTIONS(TAPE_CASE)  // NOLINT(bugprone-branch-clone)
#undef TAPE_CASE
    default: break;
  }
  return Result();
}

/// The C++ type in which values stored as `Stored` are computed.
template <typename Stored>
using Computed = std::conditional_t<std::is_class_v<Stored>, float, Stored>;

}  // namespace scalar
}  // namespace tape
