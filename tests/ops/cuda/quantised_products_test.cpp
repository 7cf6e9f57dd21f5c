// The tensor-core kernel for packed weights: each encoding, each way to deal out the rows, and each fusion.
#include "tests/ops/cuda/gpu_planning.h"
#include "tests/ops/known_matrix.h"
#include "verify/compare.h"

namespace tape::test {
namespace {

HostTensor last_rows_of(const HostTensor& all, std::int64_t rows) {
  Shape shape = all.shape();
  const std::size_t bytes = all.bytes().size() / std::exchange(shape[0], rows) * rows;
  return {all.type(), shape, {nullptr, all.bytes().last(bytes)}};
}

struct PackedCase {
  std::string name;
  std::string encoding;
  std::string type;
  /// The first is the largest.
  Shape rows;
  /// Of x, and of p(v), which is v's product with the matrix.
  std::string expression = "p(x)";

  std::string source(const std::string& as) const {
    return source_with(parse_weight_encoding(encoding),
                       fmt::format("fn p(v) {{ return linear(v, {0}(w)) }}\n"
                                   "export fn f(x: {0}[n, columns]) -> y {{ y = {1} }}",
                                   as, expression));
  }
};

std::ostream& operator<<(std::ostream& out, const PackedCase& row) { return out << row.encoding; }

std::vector<PackedCase> packed_cases() {
  const std::string turned = "fn(q) { return q * 2 - flip(q, 2) }(reshape(p(x), n, -1, 2, 16))";
  return {
      {"int4", "int4 70x7304 group=128 scales=bf16", "bf16", {70, 1, 3, 16, 17}},
      {"q4_0", "int4 64x1120 group=32 scales=f16", "f16", {9, 1}},
      {"q4_1", "int4 33x416 group=32 scales=f16 minimums", "bf16", {33, 2}},
      {"gptq", "int4 40x1096 group=64 scales=f16 zero-points reordered", "f16", {5, 1}},
      {"q4_k", "int4 64x1280 group=256 scales=f16 subgroup=32 minimums", "bf16", {20, 1}},
      {"q5_k", "int5 36x512 group=256 scales=f16 subgroup=32 minimums", "f16", {4, 1}},
      {"q6_k", "int6 64x1280 group=256 scales=f16 subgroup=16", "bf16", {12, 1}},
      {"odd_groups", "int5 10x1160 group=48 scales=bf16 transposed", "bf16", {3}},
      {"int8", "int8 65x2600 group=32 scales=bf16", "bf16", {64, 1, 10}},
      {"int8_in_f16", "int8 65x208 group=16 scales=f32 zero-points", "f16", {2, 1}},
      {"int8_by_row", "int8 32x200 group=208 scales=f32 zero-points minimums", "bf16", {11, 1}},
      {"fp8", "fp8 130x3144 group=3168 scales=f32", "bf16", {40, 1, 8}},
      {"fp8_by_block", "fp8 64x640 group=128 scales=f32", "f16", {7, 1}},
      {"many_points", "int4 34001x136 group=128 scales=bf16", "bf16", {2, 1}},
      {"norm", "int4 96x1096 group=128 scales=bf16", "bf16", {2, 1}, "p(rms_norm(x, columns)) * 3"},
      {"rotation", "int4 96x1160 group=64 scales=bf16", "bf16", {35, 1, 9}, turned},
      {"rotation_of_wide_heads",
       "int4 192x264 group=128 scales=bf16",
       "f16",
       {18, 1},
       "fn(q) { return q * 2 - flip(q, 2) }(reshape(p(x), n, -1, 2, 32))"},
      {"gate",
       "fp8 136x264 group=288 scales=f32",
       "f16",
       {19, 1},
       "fn(q) { return tanh(q[:, :68]) * q[:, 68:] }(p(x))"},
      {"unaligned_gate",
       "int8 70x64 group=32 scales=f16",
       "f16",
       {3, 1},
       "fn(q) { return q[:, :35] - q[:, 35:] }(p(x))"},
  };
}

class PackedProduct : public testing::TestWithParam<PackedCase> {};

TEST_P(PackedProduct, IsRightAndHasTheSameBitsAmongAnyRowsOn_cuda) {
  std::unique_ptr<Device> device = open_back_end("cuda");
  if (!device) {
    GTEST_SKIP();
  }
  const PackedCase& row = GetParam();
  const KnownMatrix matrix = known_matrix(row.encoding);
  const DType type = *dtype_named(row.type);
  const Tape tape = compile_source(row.source(row.type), {.weights = {{"stored", matrix.packed}}});
  const HostTensor x = uniform_tensor(type, {row.rows[0], matrix.encoding.columns}, -0.125, 0.125, 1);
  Engine cpu(open_back_end("cpu"));
  const HostTensor expected =
      Program(cpu, compile_source(row.source("f32"), {.weights = {{"stored", as_stored(matrix)}}}))
          .run(0, {{"x", x}})
          .at("y");
  Engine gpu(std::move(device));
  Program program(gpu, tape);
  const HostTensor all = run_poisoned(gpu, program, {{"x", x}}).at("y");
  // One rounding leaves a relative error of under a third of epsilon.
  EXPECT_LT(compare(all.converted(DType::F32), expected, {}).relative_l2,
            epsilon_of(type) * (row.expression == "p(x)" ? 0.3 : 1));
  const bool has_kernel = std::stoi(gpu.device().info().architecture) >= 8;
  for (const std::int64_t rows : std::span(row.rows).subspan(has_kernel ? 1 : row.rows.size())) {
    EXPECT_TRUE(same_bits(run_poisoned(gpu, program, {{"x", last_rows_of(x, rows)}}).at("y"),
                          last_rows_of(all, rows)))
        << rows;
  }
}

TEST_P(PackedProduct, IsPlannedForEveryGpuWithTensorCores) {
  const PackedCase& row = GetParam();
  const Tape tape =
      compile_source(row.source(row.type), {.weights = {{"stored", known_matrix(row.encoding).packed}}});
  for (const char* gpu : {"sm_80", "sm_86", "sm_90", "sm_120"}) {
    for (const std::int64_t rows : {1, 9, 256}) {
      const std::vector<KernelChoice> choices =
          plan_of(tape.functions[0].commands, tape, {rows}, Planning(gpu)).choices;
      EXPECT_GT(std::ranges::count(choices, "quantized-gemm", &KernelChoice::kernel), 0)
          << gpu << " " << rows;
      EXPECT_EQ(std::ranges::count(choices, "", &KernelChoice::kernel), 0) << gpu << " " << rows;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, PackedProduct, testing::ValuesIn(packed_cases()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tape::test
