// Arithmetic on floats, and conversions. An approximate instruction gives the nearest value here.
#include <cfenv>

#include "tests/simulator/decoding.h"

namespace tape::simulator {
namespace {

Effect with_rounding(const Decoded& statement, Effect effect) {
  const int mode = statement.has("rz") || statement.has("rzi")   ? FE_TOWARDZERO
                   : statement.has("rm") || statement.has("rmi") ? FE_DOWNWARD
                   : statement.has("rp") || statement.has("rpi") ? FE_UPWARD
                                                                 : FE_TONEAREST;
  if (mode == FE_TONEAREST || !effect) {
    return effect;
  }
  return [=](Warp& warp, Mask lanes) {
    std::fesetround(mode);
    effect(warp, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

/// What .ftz, .sat and .satfinite do to a value.
struct Clamp {
  explicit Clamp(const Decoded& statement)
      : smallest(statement.has("ftz") && statement.types[0].bits < 64 ? 0x1p-126 : 0),
        saturates(statement.has("sat") && statement.types[0].is_float()),
        largest(statement.has("satfinite") ? 448 : INFINITY) {}

  double flushed(double value) const {
    return std::abs(value) < smallest ? std::copysign(0.0, value) : value;
  }
  double operator()(double value) const {
    return saturates ? (value > 0 ? std::min(value, 1.0) : 0) : std::clamp(flushed(value), -largest, largest);
  }

  double smallest;
  bool saturates;
  double largest;
};

/// `function` takes three doubles, which hold the exact result of any one operation on narrower floats but
/// fma.
template <typename Function>
Effect on_floats(const Decoded& statement, Function function) {
  return lanewise(statement,
                  [=, type = statement.types[0], clamp = Clamp(statement)](Word a, Word b, Word c, Word) {
                    const auto part = [&](int shift) {
                      const auto in = [&](Word word) { return clamp.flushed(type.value(word >> shift)); };
                      return type.word(clamp(function(in(a), in(b), in(c)))) << shift;
                    };
                    return type.count == 1 ? part(0) : part(0) | part(16);
                  });
}

Word saturated_integer(const Type& type, double value) {
  const double limit = std::ldexp(1, type.kind == 's' ? type.bits - 1 : type.bits);
  const Word highest = ~Word{0} >> (64 - type.bits + (type.kind == 's' ? 1 : 0));
  if (std::isnan(value)) {
    return type.bits == 64 ? Word{1} << 63 : 0;
  }
  return value >= limit     ? highest
         : value >= 0       ? static_cast<Word>(value)
         : type.kind == 's' ? static_cast<Word>(static_cast<std::int64_t>(std::max(value, -limit)))
                            : 0;
}

Effect converted(const Decoded& statement) {
  const Type to = statement.types.at(0);
  const Type from = statement.types.at(1);
  const Clamp clamp(statement);
  if (!from.is_float()) {
    return lanewise(statement, [=](Word a, auto...) {
      const long double value = from.kind == 's'
                                    ? static_cast<long double>(static_cast<std::int64_t>(from.extended(a)))
                                    : static_cast<long double>(from.extended(a));
      return !to.is_float()  ? to.extended(from.extended(a))
             : to.bits == 64 ? to.word(static_cast<double>(value))
                             : to.word(static_cast<float>(value));
    });
  }
  const bool whole = std::ranges::any_of(statement.modifiers, [](auto& each) { return each.ends_with('i'); });
  return lanewise(statement, [=](Word a, Word b, auto...) {
    const auto one = [&](Word word) {
      const double value = clamp(whole ? std::nearbyint(from.value(word)) : from.value(word));
      return to.is_float() ? to.word(value) : saturated_integer(to, value);
    };
    return to.count == 1     ? one(a)
           : from.count == 1 ? one(a) << to.bits | one(b)
                             : one(a >> from.bits) << to.bits | one(a);
  });
}

/// With zeros in order, and a NaN only if both are or if `spreads`.
double extreme(double a, double b, bool largest, bool spreads) {
  if (std::isnan(a) || std::isnan(b)) {
    return spreads ? NAN : std::isnan(a) ? b : a;
  }
  return (a == b ? std::signbit(a) : a < b) == largest ? b : a;
}

Effect computed(const Decoded& statement) {
  const std::string& opcode = statement.opcode;
  const Type type = statement.types[0];
  const bool spreads = statement.has("NaN");
  const Word sign = Word{1} << (type.bits - 1);
  if (opcode == "copysign") {
    return lanewise(statement, [=](Word a, Word b, auto...) { return (a & sign) | (b & ~sign); });
  }
  if (opcode == "testp" && statement.has("finite")) {
    return lanewise(statement, [=](Word a, auto...) -> Word { return std::isfinite(type.value(a)); });
  }
  if (opcode == "rcp" && type.bits == 64 && statement.has("approx")) {
    return lanewise(statement, [=](Word a, auto...) { return type.word(1 / type.value(a)) >> 32 << 32; });
  }
#define TAPE_FLOAT(name, result)                                                                           \
  if (opcode == (name)) {                                                                                  \
    return on_floats(                                                                                      \
        statement,                                                                                         \
        [=](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return result; }); \
  }
  TAPE_FLOAT("add", a + b)
  TAPE_FLOAT("sub", a - b)
  TAPE_FLOAT("mul", a * b)
  TAPE_FLOAT("div", a / b)
  TAPE_FLOAT("fma", type.bits == 32 ? std::fmaf(a, b, c) : std::fma(a, b, c))
  TAPE_FLOAT("min", extreme(a, b, false, spreads))
  TAPE_FLOAT("max", extreme(a, b, true, spreads))
  TAPE_FLOAT("neg", -a)
  TAPE_FLOAT("abs", std::abs(a))
  TAPE_FLOAT("rcp", 1 / a)
  TAPE_FLOAT("sqrt", std::sqrt(a))
  TAPE_FLOAT("rsqrt", 1 / std::sqrt(a))
  TAPE_FLOAT("ex2", std::exp2(a))
  TAPE_FLOAT("lg2", std::log2(a))
  TAPE_FLOAT("sin", std::sin(a))
  TAPE_FLOAT("cos", std::cos(a))
  TAPE_FLOAT("tanh", std::tanh(a))
  return {};
}

}  // namespace

std::optional<Type> Type::named(std::string_view name) {
  static const std::map<std::string_view, Type> kFloats = {
      {"f16", {'f', 16}},      {"f16x2", {'f', 16, 2}},  {"f32", {'f', 32}},  {"f64", {'f', 64}},
      {"bf16", {'B', 16}},     {"bf16x2", {'B', 16, 2}}, {"tf32", {'f', 32}}, {"e4m3", {'f', 8}},
      {"e4m3x2", {'f', 8, 2}}, {"pred", {'b', 1}}};
  for (const int bits : {8, 16, 32, 64}) {
    if (name.substr(1) == std::to_string(bits) && (name[0] == 'b' || name[0] == 'u' || name[0] == 's')) {
      return Type{name[0], bits};
    }
  }
  return kFloats.contains(name) ? std::optional(kFloats.at(name)) : std::nullopt;
}

Effect float_effect(const Decoded& statement) {
  return with_rounding(statement, statement.opcode == "cvt"       ? converted(statement)
                                  : statement.types[0].is_float() ? computed(statement)
                                                                  : Effect());
}

}  // namespace tape::simulator
