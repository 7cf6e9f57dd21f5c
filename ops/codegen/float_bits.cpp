#include "ops/codegen/float_bits.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/codegen/kernel_writer.h"

namespace tape {
namespace {

/// Converts between f32 and the bits of one narrow float type, which are held in a U32.
class FloatBits {
 public:
  FloatBits(Kernel& kernel, DType type)
      : out_(kernel),
        type_(type),
        width_(8 * static_cast<int>(bytes_of(type))),
        fraction_(-std::ilogb(epsilon_of(type))),
        bias_((1 << (width_ - fraction_ - 2)) - 1) {}

  ValueId decoded(ValueId bits) {
    using enum Opcode;
    if (type_ == DType::BF16) {
      return out_.bitcast(out_.with_number(ShiftLeft, bits, 16), DType::F32);
    }
    const ValueId magnitude = out_.with_number(And, bits, all_ones());
    const ValueId normal =
        out_.with_number(Add, out_.with_number(ShiftLeft, magnitude, 23 - fraction_), rebiasing());
    const ValueId subnormal = out_.bitcast(
        out_.with_number(Multiply, out_.cast(magnitude, DType::F32), std::ldexp(1.0, 1 - bias_ - fraction_)),
        DType::U32);
    const ValueId finite = out_.select(out_.with_number(Less, magnitude, 1 << fraction_), subnormal, normal);
    const ValueId wide = out_.select(out_.with_number(Less, magnitude, overflow()), finite,
                                     out_.with_number(Or, normal, kInfinity));
    const ValueId sign = out_.with_number(ShiftLeft, out_.with_number(ShiftRight, bits, width_ - 1), 31);
    return out_.bitcast(out_.apply(Or, wide, sign), DType::F32);
  }

  /// Rounds to nearest, with ties to even.
  ValueId encoded(ValueId value) {
    using enum Opcode;
    const ValueId wide = out_.bitcast(value, DType::U32);
    const ValueId magnitude = out_.with_number(And, wide, 0x7fffffff);
    const int dropped = 23 - fraction_;
    const ValueId odd = out_.with_number(And, out_.with_number(ShiftRight, magnitude, dropped), 1);
    const ValueId raised = out_.with_number(Add, out_.apply(Add, magnitude, odd), (1 << (dropped - 1)) - 1);
    ValueId bits = out_.with_number(
        Minimum, out_.with_number(ShiftRight, out_.with_number(Subtract, raised, rebiasing()), dropped),
        overflow());
    if (type_ != DType::BF16) {
      // Floats from this one up are spaced as the type's subnormals are, so the addition does the rounding.
      const ValueId sum =
          out_.with_number(Add, out_.bitcast(magnitude, DType::F32), std::ldexp(1.0, 24 - bias_ - fraction_));
      bits = out_.select(out_.with_number(Less, magnitude, rebiasing() + (1 << 23)),
                         out_.with_number(And, out_.bitcast(sum, DType::U32), all_ones()), bits);
    }
    bits = out_.select(out_.with_number(LessEqual, magnitude, kInfinity), bits,
                       out_.constant(DType::U32, all_ones()));
    return out_.apply(Or, bits,
                      out_.with_number(ShiftLeft, out_.with_number(ShiftRight, wide, 31), width_ - 1));
  }

 private:
  static constexpr int kInfinity = 0x7f800000;

  /// Of a magnitude. It is a NaN.
  int all_ones() const { return (1 << (width_ - 1)) - 1; }
  /// The lowest magnitude that is not finite. E4M3 has no infinity.
  int overflow() const { return type_ == DType::F8E4M3 ? all_ones() : all_ones() + 1 - (1 << fraction_); }
  int rebiasing() const { return (127 - bias_) << 23; }

  KernelWriter out_;
  DType type_;
  int width_;
  int fraction_;
  int bias_;
};

/// `argument_type` is what the first argument's was.
ValueId add_lowered(Kernel& kernel, Instruction each, DType argument_type) {
  KernelWriter out(kernel);
  const DType type = each.type;
  const auto decoded = [&](ValueId bits) {
    return FloatBits(kernel, type).decoded(out.cast(bits, DType::U32));
  };
  const auto encoded = [&](DType narrow) {
    return FloatBits(kernel, narrow).encoded(out.cast(each.arguments[0], DType::F32));
  };
  if (each.opcode == Opcode::Bitcast && bytes_of(type) < 4) {
    return !is_float(type) ? out.cast(encoded(argument_type), type)
                           : out.cast(decoded(each.arguments[0]), is_float8(type) ? DType::F32 : type);
  }
  if (!is_float8(type)) {
    return kernel.add(std::move(each));
  }
  if (each.opcode == Opcode::Cast) {
    return decoded(encoded(type));
  }
  if (each.opcode == Opcode::Store) {
    each.arguments[0] = out.cast(encoded(type), DType::U8);
  }
  const bool loads = each.opcode == Opcode::Load;
  each.type = loads || each.opcode == Opcode::Store ? DType::U8 : DType::F32;
  const ValueId value = kernel.add(std::move(each));
  return loads ? decoded(value) : value;
}

}  // namespace

void lower_float_bits(Kernel& kernel) {
  if (std::ranges::none_of(kernel.code, [](const Instruction& each) {
        return is_float8(each.type) || each.opcode == Opcode::Bitcast;
      })) {
    return;
  }
  const std::vector<Instruction> code = std::exchange(kernel.code, {});
  std::vector<ValueId> renumbered;
  for (Instruction each : code) {
    const DType argument_type = each.arguments.empty() ? each.type : code[each.arguments[0]].type;
    std::ranges::for_each(each.arguments, [&](ValueId& argument) { argument = renumbered[argument]; });
    renumbered.push_back(add_lowered(kernel, std::move(each), argument_type));
  }
}

}  // namespace tape
