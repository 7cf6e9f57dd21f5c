#include "tests/ops/kernel_cases.h"

#include "compiler/frontends/front_end.h"
#include "verify/compare.h"
#include "verify/reference/reference.h"

namespace tape::test {
namespace {

constexpr bool kLarge = true;

// Sums of small integers are exact in any order, so most rows allow no error.
std::vector<KernelCase> scan_cases() {
  const std::string both_ways = "[cumsum(x, 1), backwards(x, 1)]";
  const std::string whole = "fn(x) { return " + both_ways + " }(round(x * 3))";
  return {
      {"prefix-sum", "x: f32[700, 9]", whole},
      {"prefix-sum", "x: f16[70, 128]", whole},
      {"prefix-sum", "x: i64[3, 2048]", both_ways},
      {"prefix-sum", "x: f32[3, 2049]", whole},
      {"prefix-sum", "x: bf16[3, 8200]", both_ways, 1},
      {"prefix-sum", "x: f64[1, 4097]", both_ways, 64},
      {"prefix-sum", "x: f32[9, 64, 12]", whole},
      {"prefix-sum", "x: bf16[2, 65, 40]", whole},
      {"prefix-sum", "x: u64[2, 3000, 3]", both_ways},
      {"prefix-sum", "x: f32[2, 70, 40000]", whole, 0, kLarge},
      {"prefix-sum", "x: f32[2, 540672]", both_ways, 16, kLarge},
      {"prefix-sum", "x: f32[1, 1]",
       "fn(x) { return " + both_ways + " }(f32(arange(17000001) % 7 - 3)[none] + round(x))", 0, kLarge},
  };
}

std::vector<KernelCase> sort_cases() {
  const std::string both_ways = "sort(hostile(x)) + [argsort(hostile(x), descending = true)]";
  return {
      {"sort", "x: f32[300, 1]", both_ways},
      {"sort", "x: f16[50, 7]", both_ways},
      {"sort", "x: f64[5, 33]", both_ways},
      {"sort", "x: bf16[3, 512]", both_ways},
      {"sort", "x: f32[3, 513]", both_ways},
      {"sort", "x: f64[2, 1024]", both_ways},
      {"sort", "x: f64[2, 1025]", both_ways},
      {"sort", "x: f64[2, 4096]", both_ways},
      {"sort", "x: f64[2, 4097]", both_ways},
      {"sort", "x: f32[1, 8192]", both_ways},
      {"sort", "x: f32[2, 8193]", both_ways},
      {"sort", "x: i8[9000]", "sort(x - 50) + sort(x > 50) + sort(i64(x - 50) << 40)"},
      {"sort", "x: f32[40000, 6]", both_ways, 0, kLarge},
      {"sort", "x: f32[3000, 100]", both_ways, 0, kLarge},
      {"sort", "x: f32[300, 500]", both_ways, 0, kLarge},
      {"sort", "x: f32[2, 600001]", both_ways, 0, kLarge},
      {"sort", "x: i64[1100000]", "sort(x * 123456789012345)", 0, kLarge},
  };
}

std::vector<KernelCase> selection_cases() {
  const auto first = [](int count) {
    return fmt::format("topk(x, {0}) + topk(hostile(x), {0}, largest = false) + topk(x * 0, {0})", count);
  };
  return {
      {"sort", "x: f32[9, 512]", first(5)},
      {"top-k", "x: f32[9, 513]", first(5)},
      {"top-k", "x: bf16[2, 8191]", first(1)},
      {"top-k", "x: f32[2, 8192]", first(257)},
      {"top-k", "x: f64[1, 9001]", first(1024)},
      {"radix-select-top-k", "x: f32[1, 9001]", first(1025)},
      {"sort", "x: f32[1, 9001]", first(3001)},
      {"top-k", "x: f32[200, 2000]", first(40), 0, kLarge},
      {"top-k", "x: f16[140, 9000]", first(3), 0, kLarge},
      {"top-k", "x: f32[3, 300001]", first(50), 0, kLarge},
      {"radix-select-top-k", "x: f16[2, 100000]", first(9000), 0, kLarge},
      {"radix-select", "x: f32[5, 3], k: i64[5, 1]", "[_threshold(x, k % 6 - 1)]"},
      {"radix-select", "x: bf16[3, 9000], k: i64[3, 1]", "[_threshold(hostile(x), k * 90)]"},
      {"radix-select", "x: f64[3, 5000], k: i64[3, 1], w: i32[3, 5000]",
       "[_threshold(x, k << 35, (w - 9) << 24), _threshold(x, k, w * 0)]"},
      {"radix-select", "x: f32[256, 30], k: i64[256, 1]", "[_threshold(x, k)]"},
      {"", "x: f32[257, 30], k: i64[257, 1]", "[_threshold(x, k)]"},
      {"radix-select", "x: f32[2, 128256], w: i32[2, 128256]", "[_threshold(x, 3000000, w)]", 0, kLarge},
  };
}

std::vector<KernelCase> scatter_cases() {
  const std::string added = "[index_add(round(x), 0, i * arange(len(i)) % len(x), round(v * 3))]";
  return {
      {"segment-sum", "x: f32[9, 3], i: i64[63], v: f32[63, 3]", added},
      {"segment-sum", "x: bf16[255, 16], i: i64[64], v: bf16[64, 16]", added},
      {"segment-sum", "x: f16[256, 6], i: i64[2048], v: f16[2048, 6]", added},
      {"segment-sum", "x: f64[2, 2], i: i64[9000], v: f64[9000, 2]", added},
      {"segment-sum", "x: i8[3, 100, 5], i: i64[300], v: i8[3, 300, 5]", "[index_add(x, 1, i, v)]"},
      {"segment-sum", "x: f32[3, 7], i: i64[1100, 7], v: f32[1100, 7]", "[scatter_add(x, 0, i % 3, v)]", 16},
      {"segment-sum", "x: f32[100, 8], i: i64[50]", "[grad(sum(x[i] * x[0]), x)]", 16},
      {"segment-sum", "x: f32[70000, 4], i: i64[200000], v: f32[200000, 4]", added, 0, kLarge},
      {"segment-sum", "x: f32[3, 4], i: i64[200000], v: f32[200000, 4]", added, 0, kLarge},
  };
}

std::vector<KernelCase> pooling_cases() {
  const auto pooled = [](std::string_view call) {
    return fmt::format("fn(x) {{ y = {}; return [y, grad(sum(y * y), x)] }}(permute(x, 0, 3, 1, 2))", call);
  };
  return {
      {"pooling", "x: bf16[2, 9, 8, 16]", pooled("max_pool2d(x, 3, 2, 1)"), 2},
      {"pooling", "x: f32[2, 9, 11, 3]",
       pooled("max_pool2d(round(x * 2) + (x - detach(x)), (2, 3), (3, 2), 1, (2, 3), true)"), 4},
      {"pooling", "x: f32[1, 6, 6, 4]", "[max_pool2d(permute(hostile(x), 0, 3, 1, 2), 2)]"},
      {"pooling", "x: f64[1, 17, 4, 2]", pooled("max_pool2d(x, (16, 1), 1)"), 16},
      {"", "x: f32[1, 18, 4, 2]", pooled("max_pool2d(x, (17, 1), 1)"), 16},
      {"pooling", "x: f16[2, 8, 7, 8]", pooled("avg_pool2d(x, 3, 2, 1, true)"), 4},
      {"pooling", "x: f32[2, 8, 7, 6]", pooled("avg_pool2d(x, 3, 1, 1, count_include_pad = false)"), 16},
  };
}

KernelCase layer_case(std::string kernel, std::string_view cell, std::string_view type, int batch, int size,
                      bool large = false) {
  const int gates = cell == "lstm" ? 4 : cell == "gru" ? 3 : 1;
  return {
      std::move(kernel),
      fmt::format("x: {0}[5, {1}, {2}], w: {0}[{2}, {3}], b: {0}[{2}], s: {0}[{4}, {1}, {3}], n: i64[{1}]",
                  type, batch, gates * size, size, cell == "lstm" ? 2 : 1),
      fmt::format("layer('{0}', x, w, b, s, false, none) + layer('{0}', x, w, b, s, true, n % 7)", cell),
      type == "f32" ? 64.0 : 8.0, large};
}

std::vector<KernelCase> recurrent_cases() {
  const std::string kernel = "persistent-recurrent";
  return {
      layer_case(kernel, "relu", "f32", 3, 3),
      layer_case(kernel, "gru", "f16", 2, 20),
      layer_case(kernel, "lstm", "f32", 1, 64),
      layer_case(kernel, "lstm", "f32", 2, 65, kLarge),
      layer_case(kernel, "tanh", "f32", 150, 33, kLarge),
      layer_case(kernel, "gru", "f32", 19, 130, kLarge),
      layer_case(kernel, "lstm", "bf16", 33, 256, kLarge),
      layer_case(kernel, "gru", "f32", 256, 256, kLarge),
      layer_case("", "gru", "f32", 257, 256, kLarge),
      layer_case(kernel, "tanh", "f32", 64, 400, kLarge),
      // These need more than eight blocks.
      layer_case(kernel, "lstm", "f32", 2, 400, kLarge),
      layer_case(kernel, "gru", "f16", 11, 467, kLarge),
      layer_case(kernel, "lstm", "f32", 29, 512, kLarge),
      layer_case("", "lstm", "f16", 17, 512, kLarge),
      layer_case("", "lstm", "f32", 2, 513, kLarge),
  };
}

/// `hostile` has ties, both zeros, both infinities and NaN.
constexpr std::string_view kCaseLibrary = R"(
  fn hostile(x) {
    return where(abs(x) > 0.9, where(abs(x) > 0.97, nan, x * inf), where(abs(x) < 0.4, round(x * 8), x))
  }
  fn backwards(x, axis) { return _composite("prefix_sum", [x], ["axis", axis], ["reverse", true])[0] }
  fn layer(cell, x, w, b, s, reverse, lengths) {
    end, y = _recur(cell, x, w * 2.0 ** -3, b, [s[part] for part in range(len(s))], reverse, lengths)
    return [y, stack(end)] + grad(sum(y * y) + sum(end[-1]), [x, w, b, s])
  }
)";

class CpuKernels : public testing::TestWithParam<KernelCase> {};

TEST_P(CpuKernels, AgreeWithTheReference) {
  const compiler::Model model = GetParam().model();
  const NamedTensors inputs = KernelCase::sample_inputs(model);
  Engine engine(open_back_end("cpu"));
  Program program(engine, compiler::compile(model));
  GetParam().expect_agreement(run_poisoned(engine, program, inputs),
                              compiler::evaluate_reference(model, model.functions[0], {}, inputs));
}

std::vector<KernelCase> small_kernel_cases() {
  std::vector<KernelCase> rows = kernel_cases();
  std::erase_if(rows, [](const KernelCase& row) { return row.large; });
  return rows;
}

INSTANTIATE_TEST_SUITE_P(Each, CpuKernels, testing::ValuesIn(small_kernel_cases()));

}  // namespace

const std::vector<KernelCase>& kernel_cases() {
  static const std::vector<KernelCase> kCases = [] {
    std::vector<KernelCase> all;
    for (const auto& some : {scan_cases(), sort_cases(), selection_cases(), scatter_cases(), pooling_cases(),
                             recurrent_cases()}) {
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  }();
  return kCases;
}

compiler::Model KernelCase::model() const {
  // The count of the results is known only once they are traced, so the list is padded to a fixed one.
  return compiler::trace_source(
      "case", fmt::format("{0}export fn f({1}) -> ({2}) {{ [{2}] = (({3}) + [tensor(0)] * 12)[:12] }}",
                          kCaseLibrary, inputs, "y0, y1, y2, y3, y4, y5, y6, y7, y8, y9, y10, y11", results));
}

NamedTensors KernelCase::sample_inputs(const compiler::Model& model) {
  NamedTensors tensors;
  for (const Buffer& input : model.functions[0].inputs) {
    const bool floats = is_float(input.type);
    tensors.emplace(input.name, uniform_tensor(input.type, evaluate(input.shape), floats ? -1 : 0,
                                               floats ? 1 : 100, tensors.size()));
  }
  return tensors;
}

void KernelCase::expect_agreement(const NamedTensors& actual, const NamedTensors& expected) const {
  for (const auto& [name, tensor] : expected) {
    if (same_bits(actual.at(name), tensor)) {
      continue;
    }
    double largest = 0;
    for (const double value : tensor.values()) {
      largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
    }
    const Comparison result =
        compare(actual.at(name), tensor, {.atol = roundings * epsilon_of(actual.at(name).type()) * largest});
    EXPECT_TRUE(result.passed) << name << ": " << result.worst;
  }
}

}  // namespace tape::test
