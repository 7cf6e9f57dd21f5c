#include "verify/reference/reference_scalars.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/definitions/philox.h"

namespace tape::compiler {
namespace {

using Exact = __int128;

double real_of(Cell cell) { return std::bit_cast<double>(cell); }
Exact exact(Cell cell, DType type) {
  return type == DType::U64 ? Exact{cell} : Exact{static_cast<std::int64_t>(cell)};
}
Exact modulus_of(DType type) { return type == DType::Bool ? 2 : Exact{1} << (8 * bytes_of(type)); }
Exact lowest_of(DType type) { return is_signed_integer(type) ? -modulus_of(type) / 2 : 0; }

Cell wrapped(Exact value, DType type) {
  const Exact modulus = modulus_of(type);
  return static_cast<Cell>(((value - lowest_of(type)) % modulus + modulus) % modulus + lowest_of(type));
}

double real_function(Opcode function, double a, double b, double c) {
  switch (function) {
    case Opcode::Negate: return -a;
    case Opcode::Abs: return std::fabs(a);
    case Opcode::Sign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case Opcode::Relu: return std::isnan(a) ? a : std::fmax(a, 0.0);
    case Opcode::Exp: return std::exp(a);
    case Opcode::Expm1: return std::expm1(a);
    case Opcode::Log: return std::log(a);
    case Opcode::Log1p: return std::log1p(a);
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::Rsqrt: return 1 / std::sqrt(a);
    case Opcode::Sin: return std::sin(a);
    case Opcode::Cos: return std::cos(a);
    case Opcode::Tan: return std::tan(a);
    case Opcode::Asin: return std::asin(a);
    case Opcode::Acos: return std::acos(a);
    case Opcode::Atan: return std::atan(a);
    case Opcode::Sinh: return std::sinh(a);
    case Opcode::Cosh: return std::cosh(a);
    case Opcode::Tanh: return std::tanh(a);
    case Opcode::Asinh: return std::asinh(a);
    case Opcode::Acosh: return std::acosh(a);
    case Opcode::Atanh: return std::atanh(a);
    case Opcode::Erf: return std::erf(a);
    case Opcode::Sigmoid: return 1 / (1 + std::exp(-a));
    case Opcode::Floor: return std::floor(a);
    case Opcode::Ceil: return std::ceil(a);
    case Opcode::Trunc: return std::trunc(a);
    case Opcode::Round: return std::rint(a);
    case Opcode::Add: return a + b;
    case Opcode::Subtract: return a - b;
    case Opcode::Multiply: return a * b;
    case Opcode::Divide: return a / b;
    case Opcode::Remainder: return std::fmod(a, b);
    case Opcode::Power: return std::pow(a, b);
    case Opcode::Minimum: return std::isunordered(a, b) ? a + b : std::fmin(a, b);
    case Opcode::Maximum: return std::isunordered(a, b) ? a + b : std::fmax(a, b);
    case Opcode::Atan2: return std::atan2(a, b);
    case Opcode::Fma: return std::fma(a, b, c);
    default: fail(ErrorCode::Internal, "the reference has no {} for floats", name_of(function));
  }
}

/// Products are needed only modulo 2^64.
Exact times(Exact a, Exact b) { return Exact{static_cast<Cell>(a) * static_cast<Cell>(b)}; }

Exact exact_power(Exact base, Exact exponent) {
  if (exponent < 0) {
    return base == 1 || base == -1 ? exact_power(base, -exponent) : 0;
  }
  return exponent == 0 ? 1
                       : times(exact_power(times(base, base), exponent / 2), exponent % 2 == 1 ? base : 1);
}

Exact exact_function(Opcode function, Exact a, Exact b) {
  const int shift = b < 0 || b > 64 ? 64 : static_cast<int>(b);
  switch (function) {
    case Opcode::Negate: return -a;
    case Opcode::Abs: return std::max(a, -a);
    case Opcode::Sign: return std::clamp<Exact>(a, -1, 1);
    case Opcode::Relu: return std::max<Exact>(a, 0);
    case Opcode::Add: return a + b;
    case Opcode::Subtract: return a - b;
    case Opcode::Multiply: return times(a, b);
    case Opcode::Divide: return b == 0 ? 0 : a / b;
    case Opcode::Remainder: return b == 0 ? 0 : a % b;
    case Opcode::Power: return exact_power(a, b);
    case Opcode::Minimum: return std::min(a, b);
    case Opcode::Maximum: return std::max(a, b);
    case Opcode::Not: return -a - 1;
    case Opcode::And: return a & b;
    case Opcode::Or: return a | b;
    case Opcode::Xor: return a ^ b;
    case Opcode::ShiftLeft: return times(a, Exact{1} << shift);
    case Opcode::ShiftRight: return a >> shift;
    case Opcode::RandomBits: return philox_word(static_cast<Cell>(a), static_cast<Cell>(b));
    default: fail(ErrorCode::Internal, "the reference has no {} for integers", name_of(function));
  }
}

template <typename Number>
bool compared(Opcode function, Number a, Number b) {
  switch (function) {
    case Opcode::Equal: return a == b;
    case Opcode::NotEqual: return a != b;
    case Opcode::Less: return a < b;
    default: return a <= b;
  }
}

}  // namespace

Cell reference_function(Opcode function, DType type, std::span<const Cell> arguments) {
  const Cell a = arguments[0];
  const Cell b = arguments[arguments.size() > 1 ? 1 : 0];
  if (function == Opcode::Select) {
    return a != 0 ? b : arguments[2];
  }
  if (!is_float(type)) {
    return is_comparison(function) ? static_cast<Cell>(compared(function, exact(a, type), exact(b, type)))
                                   : wrapped(exact_function(function, exact(a, type), exact(b, type)), type);
  }
  if (is_comparison(function)) {
    return static_cast<Cell>(compared(function, real_of(Scalar::of(type, real_of(a)).bits),
                                      real_of(Scalar::of(type, real_of(b)).bits)));
  }
  return std::bit_cast<Cell>(real_function(function, real_of(a), real_of(b), real_of(arguments.back())));
}

Cell reference_cast(DType to, DType from, Cell value) {
  if (to == DType::Bool) {
    return static_cast<Cell>(is_float(from) ? real_of(value) != 0 : value != 0);
  }
  if (is_float(to)) {
    // Widening has nothing to round.
    return is_float(from) && bytes_of(to) > bytes_of(from) ? value : Scalar{from, value}.cast(to).bits;
  }
  if (!is_float(from)) {
    return wrapped(exact(value, from), to);
  }
  const auto whole =
      static_cast<Exact>(std::isnan(real_of(value)) ? 0 : std::clamp(real_of(value), -0x1p100, 0x1p100));
  return static_cast<Cell>(std::clamp(whole, lowest_of(to), lowest_of(to) + modulus_of(to) - 1));
}

}  // namespace tape::compiler
