#include <cmath>

#include "tests/ops/op_cases.h"
#include "verify/compare.h"
#include "verify/reference/reference.h"

namespace tape::test {
namespace {

/// The error allowed in an element, as a share of the largest magnitude in its tensor (or of 1).
///
/// Each value that goes through memory rounds by half a unit of its type, and no case stores more than
/// six on the way to a result. Arithmetic is in the compute type: a case chains at most about eight
/// functions of up to two units each, and the roundings of a sum of k terms add up like sqrt(k).
/// Integers are exact.
double allowed_error(DType type, std::int64_t sum_length) {
  return 6 * epsilon_of(type) / 2 +
         (16 + std::sqrt(static_cast<double>(sum_length))) * epsilon_of(compute_type(type));
}

double scale_of(const HostTensor& tensor) {
  double largest = 1;
  for (const double value : tensor.values()) {
    largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  }
  return largest;
}

void expect_agreement(const OpCase& row, DType type, const NamedTensors& actual,
                      const NamedTensors& expected) {
  for (const auto& [name, tensor] : expected) {
    // The loss is there for finite differences. Its own sum is longer than the case says.
    if (name != "loss") {
      const Comparison result =
          compare(actual.at(name), tensor, {.atol = allowed_error(type, row.sum_length) * scale_of(tensor)});
      EXPECT_TRUE(result.passed) << name_of(type) << " " << name << ": " << result.worst;
    }
  }
}

std::size_t number_of(const OpCase& row) {
  return std::ranges::find(op_cases(), row.name, &OpCase::name) - op_cases().begin();
}

/// A sample is one type, which differs from row to row, and is most often f32.
std::vector<DType> types_to_run(const OpCase& row, const Device& device) {
  std::vector<DType> types = row.dtypes();
  if (!device.info().has_f64) {
    std::erase(types, DType::F64);
  }
  if (!takes_a_sample(device)) {
    return types;
  }
  const std::size_t number = number_of(row);
  return {row.types == Types::Integers ? types[number % types.size()]
          : number % 3 == 0            ? types[number / 3 % types.size()]
                                       : DType::F32};
}

class OpTable : public testing::TestWithParam<std::tuple<OpCase, std::string>> {};

TEST_P(OpTable, AgreesWithTheReference) {
  const auto& [row, back_end] = GetParam();
  std::unique_ptr<Device> device = open_back_end(back_end);
  if (!device || (!device->info().has_f64 && row.expression.find("f64") != std::string::npos)) {
    GTEST_SKIP();
  }
  Engine engine(std::move(device));
  const bool sampled = takes_a_sample(engine.device());
  for (const DType type : types_to_run(row, engine.device())) {
    const compiler::Model model = row.model(type);
    const NamedTensors inputs = row.sample_inputs(model);
    // A sample has the gradient of every other row.
    const std::size_t functions = sampled && number_of(row) % 2 == 1 ? 1 : model.functions.size();
    for (FunctionId function = 0; function < functions; ++function) {
      const NamedTensors expected =
          compiler::evaluate_reference(model, model.functions[function], op_case_symbols(), inputs);
      for (const bool fuse : type == DType::F32 && !sampled ? std::vector{true, false} : std::vector{true}) {
        SCOPED_TRACE(fuse ? "fused" : "not fused");
        Program program(engine, compiler::compile(model, {.fuse = fuse}));
        expect_agreement(row, type, run_poisoned(engine, program, inputs, function), expected);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, OpTable,
                         testing::Combine(testing::ValuesIn(op_cases()), testing::ValuesIn(back_ends())),
                         [](const auto& each) {
                           return std::get<0>(each.param).name + "_" + std::get<1>(each.param);
                         });

class Tf32 : public BackEndTest {};

/// 1 + 2^-12 needs more than TF32's 10 bits of fraction, and the sum of 256 of them is exact in f32.
TEST_P(Tf32, IsUsedOnlyWhenAskedFor) {
  const auto product = [&](bool tf32) {
    const NamedTensors inputs = {{"x", HostTensor::full({256, 256}, Scalar::of(DType::F32, 1 + 0x1p-12))}};
    return text_of(run_source(*another_engine({.tf32 = tf32}),
                              "export fn f(x: f32[256, 256]) -> y { y = max(x @ ones(256, 256)) }", inputs)
                       .at("y"));
  };
  EXPECT_EQ(product(false), "[256.0625]");
  EXPECT_EQ(product(true), GetParam() == "cuda" ? "[256]" : "[256.0625]");
}

TAPE_ON_EACH_BACK_END(Tf32);

std::vector<OpCase> cases_with_gradients() {
  std::vector<OpCase> rows = op_cases();
  std::erase_if(rows, [](const OpCase& row) { return !row.has_gradient(); });
  return rows;
}

class Gradient : public testing::TestWithParam<OpCase> {};

/// A central difference with step h is off by about h^2 times the third derivative, plus the rounding of
/// the loss over h. In f64 with h = 1e-5, both are below 1e-6 for losses of up to 1e4.
TEST_P(Gradient, MatchesFiniteDifferences) {
  constexpr double kStep = 1e-5;
  const OpCase& row = GetParam();
  const compiler::Model model = row.model(DType::F64);
  const NamedTensors inputs = row.sample_inputs(model);
  const auto evaluated = [&](const NamedTensors& tensors) {
    return compiler::evaluate_reference(model, model.functions[1], op_case_symbols(), tensors);
  };
  const NamedTensors gradients = evaluated(inputs);
  const double rounding = std::abs(gradients.at("loss").values()[0]) *
                          std::sqrt(static_cast<double>(row.sum_length)) * epsilon_of(DType::F64) / kStep;
  for (const auto& [name, input] : inputs) {
    if (!is_float(input.type())) {
      continue;
    }
    const HostTensor& gradient = gradients.at("d_" + name);
    ASSERT_EQ(gradient.shape(), input.shape());
    const std::int64_t stride = row.types == Types::Large ? input.count() / 2 + 1 : input.count() / 48 + 1;
    for (std::int64_t index = 0; index < input.count(); index += stride) {
      const auto loss_at = [&, &name = name, &input = input](double offset) {
        NamedTensors moved = inputs;
        moved.at(name).set(index, Scalar::of(DType::F64, input.at(index).as<double>() + offset));
        return evaluated(moved).at("loss").values()[0];
      };
      EXPECT_NEAR(gradient.at(index).as<double>(), (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep),
                  1e-6 * scale_of(gradient) + rounding)
          << name << "[" << index << "]";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Gradient, testing::ValuesIn(cases_with_gradients()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tape::test
