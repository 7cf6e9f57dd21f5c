// Each of the CUDA back end's products and convolutions, at sizes that reach it.
#include "tests/ops/cuda/gpu_planning.h"
#include "verify/compare.h"

namespace tape::test {
namespace {

/// Small whole numbers make every sum exact in each type and in any order, so a GPU must give the CPU's
/// values.
struct ExactCase {
  std::string name;
  std::string inputs;
  std::string expression;

  Tape tape(std::string_view type) const {
    return compile_source(fmt::format("T = {}\ndim n <= 99999\nexport fn f({}) -> result {{ result = {} }}",
                                      type, inputs, expression));
  }
};

std::ostream& operator<<(std::ostream& out, const ExactCase& row) { return out << row.expression; }

constexpr std::int64_t kExactLength = 75;

std::vector<ExactCase> exact_cases() {
  const std::string convolved = "relu(conv2d(x, y, z, {}))";
  return {
      {"split_depth", "x: T[n, 2312], y: T[40, 2312], z: T[40]", "relu(linear(x, y, z))"},
      {"residual", "x: T[3, n, 200], y: T[200, 200], z: T[200]", "linear(x, y, z) * 2 + x"},
      {"many_tiles", "x: T[4100, 328], y: T[520, 328], z: T[4100, 520]", "linear(x, y) - z"},
      {"n_major", "x: T[n, 1000], y: T[1000, 72]", "relu(x @ y)"},
      {"many_n_major_tiles", "x: T[4100, 200], y: T[200, 520], z: T[520]", "x @ y + z"},
      {"large", "x: T[8300, 456], y: T[1096, 456], z: T[1096]", "relu(linear(x, y, z)) * 2"},
      {"large_n_major", "x: T[8300, 456], y: T[456, 1096], z: T[8300, 1096]", "x @ y - z"},
      {"large_slices", "x: T[3, 4096, 208], y: T[2048, 208], z: T[3, 4096, 1]",
       "f32(linear(x[..., 8:], y[:, :200])) * z"},
      {"large_used_twice", "x: T[4096, 520], y: T[2, 2048, 520]",
       "fn(p) { return (sign(p) @ y[1])[:, :1] + p }(linear(x, y[0]))"},
      {"large_alone", "x: T[4200, 520], y: T[520, 1160]", "x @ y"},
      {"large_in_one_launch", "x: T[4200, 520], y: T[2, 1160, 520], z: T[520, 1160]",
       "fn(a, b, c) { return (a - b + c).max(1) }(linear(x, y[0]), linear(x, y[1]), x @ z)"},
      {"odd_sizes", "x: T[n, 26], y: T[11, 26], z: T[n, 1]", "f32(linear(x, y)) * z"},
      {"both_transposed", "x: T[n, 70], y: T[n, 36]", "x.T @ y"},
      {"transposed_result", "x: T[n, 64], y: T[48, 64]", "(linear(x, y) + 1).T + 1"},
      {"three_projections", "x: T[n, 64], y: T[3, 64, 64]",
       "stack([relu(linear(x, y[i])) for i in range(3)]).sum(0)"},
      {"deep_convolution", "x: T[1, 256, 7, 7], y: T[72, 256, 3, 3], z: T[72]",
       fmt::format(fmt::runtime(convolved), "1, 1")},
      {"rgb_convolution", "x: T[4, 3, n, 90], y: T[64, 3, 7, 7], z: T[64]",
       fmt::format(fmt::runtime(convolved), "2, 3")},
      {"dilated_convolution", "x: T[9, 24, 50, n], y: T[136, 24, 2, 3], z: T[136]",
       fmt::format(fmt::runtime(convolved), "(1, 2), (2, 1), (3, 2)")},
      {"convolution_used_twice", "x: T[2, 16, 9, 9], y: T[16, 16, 1, 1]",
       "fn(c) { return conv2d(c, y) + conv2d(relu(c), y) }(conv2d(x, y))"},
      {"long_vector", "x: T[1, 8200], y: T[1100, 8200]", "linear(x, y)"},
      {"many_points", "x: T[1, 72], y: T[50001, 72]", "linear(x - max(x), y) + 1"},
      {"gate", "x: T[1, 576], y: T[2, 200, 576]",
       "fn(v) { return relu(linear(v, y[0])) - linear(v, y[1]) }(x * max(x))"},
      {"vector_by_columns", "x: T[1, 1000], y: T[1000, 200], z: T[200]",
       "fn(v) { return v @ y + z }(x * max(x))"},
      {"few_rows_gate", "x: T[5, 1096], y: T[2, 203, 1096]", "relu(linear(x, y[0])) - linear(x, y[1])"},
      {"few_rows_by_heads", "x: T[13, 64], y: T[96, 64]",
       "fn(p) { return p * 2 - flip(p, -1) }(split_heads(linear(x, y), 3))"},
      {"depthwise", "x: T[3, 96, 14, n], y: T[96, 1, 7, 7], z: T[96]",
       fmt::format(fmt::runtime(convolved), "1, 3, 1, 96")},
      {"strided_groups", "x: T[2, 24, 21, 16], y: T[48, 4, 3, 5], z: T[48]",
       fmt::format(fmt::runtime(convolved), "2, 1, (2, 1), 6")},
      {"depthwise_input_gradient", "x: T[2, 40, 15, 18], y: T[40, 1, 3, 3], z: T[2, 40, 8, 9]",
       "grad(sum(conv2d(x, y, none, 2, 1, 1, 40) * z), x)"},
      {"grouped_weight_gradient", "x: T[5, 16, 9, 11], y: T[32, 4, 3, 3], z: T[5, 32, 9, 11]",
       "grad(sum(conv2d(x, y, none, 1, 1, 1, 4) * z), y)"},
      {"transposed_sum", "x: T[3, 2100, 72], y: T[3, 72, 2100]", "x.mT + y"},
      {"column_sums_in_a_cluster", "x: T[6000, 200]", "x - amax(x, 0) + sum(x, 0)"},
      {"column_sums_in_launches", "x: T[70000, 40]", "f32(x) - sum(f32(x), 0)"},
  };
}

class Exact : public testing::TestWithParam<ExactCase> {};

TEST_P(Exact, CompilesWithNvrtc) {
  std::vector<std::string> sources =
      sources_of(GetParam().tape("f32"), {kExactLength}, Planning("sm_90", true, true));
  std::ranges::move(sources_of(GetParam().tape("f16"), {kExactLength}, Planning("sm_90", true)),
                    std::back_inserter(sources));
  expect_compiles(sources);
}

TEST_P(Exact, GivesTheCpusValuesOn_cuda) {
  std::unique_ptr<Device> device = open_back_end("cuda", {.tf32 = true});
  if (!device) {
    GTEST_SKIP();
  }
  Engine gpu(std::move(device));
  Engine cpu(open_back_end("cpu"));
  for (const char* type : {"f32", "f16"}) {
    const Tape tape = GetParam().tape(type);
    NamedTensors inputs;
    for (const BufferId id : tape.functions[0].inputs) {
      const Buffer& input = tape.buffers[id];
      HostTensor tensor = uniform_tensor(input.type, evaluate(input.shape, {kExactLength}), -1.4, 1.4, id);
      for (std::int64_t index = 0; index < tensor.count(); ++index) {
        tensor.set(index, Scalar::of(input.type, std::round(tensor.at(index).as<double>())));
      }
      inputs.emplace(input.name, std::move(tensor));
    }
    Program program(gpu, tape);
    const Comparison result = compare(run_poisoned(gpu, program, inputs).at("result"),
                                      Program(cpu, tape).run(0, inputs).at("result"), {.atol = 0});
    EXPECT_TRUE(result.passed) << type << ": " << result.worst;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Exact, testing::ValuesIn(exact_cases()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tape::test
