// Arithmetic at the ends of its range, where a back end that builds it from parts goes wrong.
#include "ops/definitions/philox.h"
#include "ops/definitions/scalar_math.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

class Arithmetic : public BackEndTest {
 protected:
  /// Runs one kernel for each function, at every position of `arguments`, and shows `agrees` each result
  /// beside the scalar definition's in `exact_type`.
  void for_each_result(const std::vector<Opcode>& functions, const std::vector<HostTensor>& arguments,
                       DType exact_type, const std::function<bool(Scalar, Scalar)>& agrees) {
    const Sizes shape = {arguments[0].count()};
    Tape tape{{}, {{}}, {}, {{.name = "f", .inputs = {}, .outputs = {}, .requirements = {}, .commands = {}}}};
    NamedTensors inputs;
    for (const HostTensor& argument : arguments) {
      tape.functions[0].inputs.push_back(tape.buffers.size());
      tape.buffers.push_back({std::to_string(inputs.size()), BufferClass::Input, argument.type(), shape});
      inputs.emplace(tape.buffers.back().name, argument);
    }
    for (const Opcode function : functions) {
      add_kernel(tape, function, shape);
    }
    Program program(engine(), tape);
    const NamedTensors outputs = run_poisoned(engine(), program, inputs);
    for (const Opcode function : functions) {
      const HostTensor& results = outputs.at(std::string(name_of(function)));
      for (std::int64_t index = 0, faults = 0; index < results.count() && faults < 3; ++index) {
        std::vector<Scalar> given;
        for (const HostTensor& argument : std::span(arguments).first(info_of(function).arguments)) {
          given.push_back(argument.at(index).cast(exact_type));
        }
        const Scalar exact = apply_scalar(function, given);
        if (!agrees(results.at(index), exact)) {
          ++faults;
          ADD_FAILURE() << name_of(function) << "("
                        << join(given, ", ", [](Scalar each) { return to_string(each); }) << ") is "
                        << to_string(results.at(index)) << ", not " << to_string(exact);
        }
      }
    }
  }

 private:
  static void add_kernel(Tape& tape, Opcode function, const Sizes& shape) {
    const DType type = tape.buffers[0].type;
    const DType result = is_comparison(function) ? DType::Bool : type;
    Kernel kernel{shape, {}, {}, {}, {}};
    Instruction call{function, result};
    for (BufferId id = 0; id < info_of(function).arguments; ++id) {
      call.arguments.push_back(
          kernel.add({Opcode::Load, type, {}, kernel.number_of(View::dense(id, shape))}));
    }
    tape.functions[0].outputs.push_back(tape.buffers.size());
    kernel.add({Opcode::Store,
                result,
                {kernel.add(call)},
                kernel.number_of(View::dense(tape.buffers.size(), shape))});
    tape.buffers.push_back({std::string(name_of(function)), BufferClass::Output, result, shape});
    tape.functions[0].commands.push_back(Command::of(kernel));
  }
};

/// An odd count is not vectorised, which spares the compilers.
constexpr std::int64_t kSampleCount = 4001;

/// Every pair of special values comes first, and then floats of either sign from 2^-`range` to 2^`range`.
HostTensor spread_floats(std::uint64_t seed, int range) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> special = {0,    -0.0, 1,   -1,   2,         3,          -3, 0.5,
                                       -2.5, 88.5, -80, 1e30, kInfinity, -kInfinity, NAN};
  HostTensor tensor(DType::F32, {kSampleCount});
  for (std::size_t index = 0; index < kSampleCount; ++index) {
    const double random = (uniform_draw(seed, 2 * index) < 0.5 ? -1 : 1) *
                          std::exp2(range * (2.0 * uniform_draw(seed, 2 * index + 1) - 1));
    const std::size_t place = (seed == 0 ? index : index / special.size()) % special.size();
    tensor.set(index,
               Scalar::of(DType::F32, index < special.size() * special.size() ? special[place] : random));
  }
  return tensor;
}

/// A GPU may give 0 for a subnormal result.
auto within_units(double units) {
  return [units](Scalar actual, Scalar exact) {
    const auto got = actual.as<double>();
    const auto wanted = exact.as<double>();
    return got == exact.cast(actual.type).as<double>() || (std::isnan(got) && std::isnan(wanted)) ||
           (std::isfinite(wanted) &&
            std::abs(got - wanted) <=
                units * epsilon_of(DType::F32) * std::abs(wanted) + std::numeric_limits<float>::min());
  };
}

/// OpenCL allows its functions up to 16 units, and the op table allows the same.
TEST_P(Arithmetic, FloatFunctionsAreAccurateOverTheirWholeRange) {
  using enum Opcode;
  for (const int range : {4, 60}) {
    for_each_result({Exp,  Expm1, Log,  Log1p, Sqrt,  Rsqrt, Sin, Cos,     Tan,   Asin,  Acos,  Atan,
                     Sinh, Cosh,  Tanh, Asinh, Acosh, Atanh, Erf, Sigmoid, Atan2, Power, Divide},
                    {spread_floats(0, range), spread_floats(1, 4)}, DType::F64, within_units(16));
  }
}

TEST_P(Arithmetic, ExactFloatFunctionsAreExact) {
  using enum Opcode;
  for_each_result({Sign, Relu, Floor, Ceil, Trunc, Round, Add, Subtract, Multiply, Remainder, Minimum,
                   Maximum, Equal, NotEqual, Less, LessEqual, Fma},
                  {spread_floats(0, 30), spread_floats(1, 10), spread_floats(2, 10)}, DType::F32,
                  within_units(0));
}

/// 4097^2 needs 25 bits, so only a fused product keeps its last.
TEST_P(Arithmetic, AProductAndASumRoundSeparatelyUnlessFused) {
  const NamedTensors outputs = run_source(
      engine(), "export fn f(x: f32[3]) -> (y, z) { y = x[0] * x[1] + x[2]; z = fma(x[0], x[1], x[2]) }",
      {{"x", floats({3}, {4097, 4097, -4096 * 4098})}});
  EXPECT_EQ(text_of(outputs.at("y")) + text_of(outputs.at("z")), "[0][1]");
}

/// Of every length in bits, and of either sign.
HostTensor spread_integers(DType type, std::uint64_t seed) {
  HostTensor tensor(type, {kSampleCount});
  for (std::int64_t index = 0; index < kSampleCount; ++index) {
    const std::array<std::uint32_t, 4> words = philox_block(seed, index);
    const std::uint64_t bits =
        words[2] % 5 == 0 ? std::uint64_t{1} << 63U : std::uint64_t{words[0]} << 32U | words[1];
    const std::uint64_t size = bits >> words[3] % 64;
    tensor.set(index, Scalar::of(type, words[2] % 3 == 0 ? 0 - size : size));
  }
  return tensor;
}

TEST_P(Arithmetic, IntegersWrapAtEveryWidth) {
  using enum Opcode;
  for (const DType type : {DType::I8, DType::U16, DType::I32, DType::U32, DType::I64, DType::U64}) {
    SCOPED_TRACE(name_of(type));
    for_each_result(
        {Abs, Sign, Add, Subtract, Multiply, Divide, Remainder, Power, Less, ShiftLeft, ShiftRight},
        {spread_integers(type, 0), spread_integers(type, 1)}, type, std::equal_to());
  }
}

TEST_P(Arithmetic, CastsRoundAndSaturateAsDefined) {
  using enum DType;
  const std::vector<std::pair<HostTensor, std::vector<DType>>> rows = {
      {spread_floats(0, 70), {F16, BF16, I8, U16, I32, U32, I64, U64, Bool}},
      {spread_integers(I64, 0), {F32, F16, I16, U32, Bool}},
      {spread_integers(U64, 0), {F32}},
      {spread_integers(I32, 0), {F32, U64}}};
  for (const auto& [x, types] : rows) {
    for (const DType type : types) {
      const HostTensor y = run_source(engine(),
                                      fmt::format("export fn f(x: {}) -> y {{ y = {}(x) }}",
                                                  to_string(x.type(), x.shape()), name_of(type)),
                                      {{"x", x}})
                               .at("y");
      for (std::int64_t index = 0; index < kSampleCount; ++index) {
        const Scalar wanted = x.at(index).cast(type);
        ASSERT_TRUE(y.at(index) == wanted ||
                    (std::isnan(wanted.as<double>()) && std::isnan(y.at(index).as<double>())))
            << name_of(type) << "(" << to_string(x.at(index)) << ") is " << to_string(y.at(index));
      }
    }
  }
}

TEST_P(Arithmetic, EveryHalfWidensExactly) {
  HostTensor halves(DType::F16, {65536});
  for (std::size_t index = 0; index < halves.bytes().size(); ++index) {
    halves.mutable_bytes()[index] = static_cast<std::byte>(index % 2 == 0 ? index / 2 : index / 512);
  }
  EXPECT_TRUE(text_of(run_source(engine(), "export fn f(x: f16[65536]) -> y { y = f32(x) }", {{"x", halves}})
                          .at("y")) == text_of(halves.converted(DType::F32)));
}

TAPE_ON_EACH_BACK_END(Arithmetic);

}  // namespace
}  // namespace tape::test
