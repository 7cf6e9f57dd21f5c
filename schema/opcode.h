// The instructions of kernel bytecode, in one table. tape.fbs gives their meaning.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// X(enumerator, name, arguments, types that it takes)
#define TAPE_STRUCTURAL_OPCODES(X)            \
  X(Constant, constant, 0, Any)               \
  X(Size, size, 0, Integer)                   \
  X(Index, index, 0, Integer)                 \
  X(Load, load, 0, Any)                       \
  X(Store, store, 1, Any)                     \
  X(Check, check, 2, Integer)                 \
  X(Cast, cast, 1, Any)                       \
  X(ReduceSum, reduce_sum, 1, Number)         \
  X(ReduceProduct, reduce_product, 1, Number) \
  X(ReduceMaximum, reduce_maximum, 1, Any)    \
  X(ReduceMinimum, reduce_minimum, 1, Any)

#define TAPE_SCALAR_FUNCTIONS(X)         \
  X(Negate, negative, 1, Number)         \
  X(Abs, abs, 1, Number)                 \
  X(Sign, sign, 1, Number)               \
  X(Relu, relu, 1, Number)               \
  X(Exp, exp, 1, Float)                  \
  X(Expm1, expm1, 1, Float)              \
  X(Log, log, 1, Float)                  \
  X(Log1p, log1p, 1, Float)              \
  X(Sqrt, sqrt, 1, Float)                \
  X(Rsqrt, rsqrt, 1, Float)              \
  X(Sin, sin, 1, Float)                  \
  X(Cos, cos, 1, Float)                  \
  X(Tan, tan, 1, Float)                  \
  X(Asin, asin, 1, Float)                \
  X(Acos, acos, 1, Float)                \
  X(Atan, atan, 1, Float)                \
  X(Sinh, sinh, 1, Float)                \
  X(Cosh, cosh, 1, Float)                \
  X(Tanh, tanh, 1, Float)                \
  X(Asinh, asinh, 1, Float)              \
  X(Acosh, acosh, 1, Float)              \
  X(Atanh, atanh, 1, Float)              \
  X(Erf, erf, 1, Float)                  \
  X(Sigmoid, sigmoid, 1, Float)          \
  X(Floor, floor, 1, Float)              \
  X(Ceil, ceil, 1, Float)                \
  X(Trunc, trunc, 1, Float)              \
  X(Round, round, 1, Float)              \
  X(Add, add, 2, Number)                 \
  X(Subtract, subtract, 2, Number)       \
  X(Multiply, multiply, 2, Number)       \
  X(Divide, quotient, 2, Number)         \
  X(Remainder, fmod, 2, Number)          \
  X(Power, pow, 2, Number)               \
  X(Minimum, minimum, 2, Any)            \
  X(Maximum, maximum, 2, Any)            \
  X(Atan2, atan2, 2, Float)              \
  X(Equal, equal, 2, Any)                \
  X(NotEqual, not_equal, 2, Any)         \
  X(Less, less, 2, Any)                  \
  X(LessEqual, less_equal, 2, Any)       \
  X(Not, bitwise_not, 1, Bits)           \
  X(And, bitwise_and, 2, Bits)           \
  X(Or, bitwise_or, 2, Bits)             \
  X(Xor, bitwise_xor, 2, Bits)           \
  X(ShiftLeft, left_shift, 2, Integer)   \
  X(ShiftRight, right_shift, 2, Integer) \
  X(Select, where, 3, Any)               \
  X(Fma, fma, 3, Float)                  \
  X(RandomBits, random_bits, 2, Integer)

#define TAPE_OPCODES(X) TAPE_STRUCTURAL_OPCODES(X) TAPE_SCALAR_FUNCTIONS(X) X(Bitcast, bitcast, 1, Any)

namespace tape {

enum class Opcode : std::uint8_t {
#define TAPE_ENUMERATOR(enumerator, name, arguments, domain) enumerator,
  TAPE_OPCODES(TAPE_ENUMERATOR)
#undef TAPE_ENUMERATOR
};
inline constexpr int kOpcodeCount = static_cast<int>(Opcode::Bitcast) + 1;

/// Bits is the integers and bool.
enum class Domain : std::uint8_t { Any, Number, Float, Integer, Bits };

struct OpcodeInfo {
  std::string_view name;
  /// Subscripts of loads and stores are not counted.
  std::size_t arguments;
  Domain domain;
};

const OpcodeInfo& info_of(Opcode opcode);
inline std::string_view name_of(Opcode opcode) { return info_of(opcode).name; }
std::optional<Opcode> opcode_named(std::string_view name);

constexpr bool is_reduction(Opcode opcode) {
  return opcode >= Opcode::ReduceSum && opcode <= Opcode::ReduceMinimum;
}
constexpr bool is_comparison(Opcode opcode) { return opcode >= Opcode::Equal && opcode <= Opcode::LessEqual; }

}  // namespace tape
