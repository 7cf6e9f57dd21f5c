#include "tests/ops/op_cases.h"

#include "compiler/frontends/front_end.h"

namespace tape::test {
namespace {

using Cases = std::vector<OpCase>;
using enum Types;

constexpr const char* kOne = "x: T[n, 24]";
constexpr const char* kTwo = "x: T[n, 24], y: T[24]";
constexpr const char* kCube = "x: T[4, n, 6]";

void add_scalar_functions(Cases& all) {
  for (const char* name :
       {"negative", "abs",    "sign", "relu",  "exp", "expm1",      "sin",      "cos",  "atan",
        "sinh",     "cosh",   "tanh", "asinh", "erf", "sigmoid",    "floor",    "ceil", "trunc",
        "round",    "square", "silu", "gelu",  "elu", "leaky_relu", "softplus", "mish"}) {
    all.push_back({name, kOne, fmt::format("{}(x)", name)});
  }
  for (const char* name : {"log", "log1p", "sqrt", "rsqrt", "acosh", "reciprocal"}) {
    all.push_back({name, kOne, fmt::format("{}(x)", name), Floats, 1, 1.2, 4});
  }
  for (const char* name : {"tan", "asin", "acos", "atanh"}) {
    all.push_back({name, kOne, fmt::format("{}(x)", name), Floats, 1, -0.8, 0.8});
  }
  for (const char* name : {"add", "subtract", "multiply", "quotient", "fmod", "pow", "minimum", "maximum",
                           "atan2", "remainder"}) {
    all.push_back({name, kTwo, fmt::format("{}(x, y)", name), Floats, 7, 0.5, 3});
  }
  for (const char* name :
       {"add", "subtract", "multiply", "quotient", "fmod", "pow", "minimum", "maximum", "remainder",
        "floor_divide", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"}) {
    all.push_back(
        {fmt::format("integer_{}", name), kTwo, fmt::format("{}(x, y)", name), Integers, 1, -20, 70});
  }
}

Cases element_cases() {
  return {
      {"gelu_tanh", kOne, R"(gelu(x, approximate = "tanh"))"},
      {"clamp", kOne, "clamp(x, -0.5, 1)"},
      {"fma", "x: T[n, 24], y: T[24], z: T[n, 1]", "fma(x, y, z)", Floats, 24},
      {"where", kTwo, "where(x > y, x * 2, y)", Floats, 7},
      {"powers", kOne, "x ** 2 + x ** 3 / 4 + x ** 1 + 2 ** x"},
      {"symbolic_number", kOne, "x / n + (n - 1) * 0.5"},
      {"scalar", "x: T, y: T", "x * y + 1"},
      {"odd_length", "x: T[1031]", "x * x"},
      {"empty", "x: T[0, 3], y: T[3]", "x + y"},
      {"rank_eight", "x: T[2, 1, 2, 1, 2, 1, 2, 3], y: T[2, 1, 2, 1, 2, 1, 3]", "x * y", Floats, 16},
      {"comparisons", kTwo,
       "stack([x < y, x <= y, x > y, x >= y, x == y, x != y, ~(x < 0) & (y < 0) | (x > 1) ^ (y > 1)])",
       NoGradient},
      {"float_casts", kOne, "stack([f64(f16(x)), f64(bf16(x)), f64(f32(x))])", NoGradient},
      {"float_to_integers", kOne, "stack([i64(i8(x)), i64(u8(x)), i64(i32(x)), i64(u64(x)), i64(bool(x))])",
       NoGradient, 1, -300, 300},
      {"integer_unary", kOne,
       "stack([-x, abs(x), sign(x), relu(x), ~x, T(x < 3), T(f16(x)), T(i8(x)), T(u16(x))])", Integers, 1,
       -100, 200},
      {"detach", kOne, "detach(x) * 2", NoGradient},
      {"arange", kOne, "x + arange(24, dtype = T) - arange(1, n + 1, dtype = T)[:, none]"},
      {"second_derivative", kOne, "grad(sum(tanh(x) * x), x)"},
  };
}

Cases view_cases() {
  return {
      {"reshape", kCube, "x.reshape(2, -1, 3) * 2"},
      {"transpose", kOne, "x.T"},
      {"permute", kCube, "x.permute(2, 0, 1)"},
      {"merge_heads", "x: T[2, 3, n, 8]", "x.transpose(1, 2).reshape(2, n, 24)"},
      {"regroup", "x: T[6, 4]", "x.T.reshape(6, 4).T + 1"},
      {"regroup_symbolic", "x: T[n, m]", "x.T.reshape(n, m).T + 1"},
      {"broadcast", "x: T[n, 1]", "broadcast_to(x, [3, n, 5])", Floats, 15},
      {"slice", kCube, "x[1:3, 1:, ::2]"},
      {"slice_backward", kCube, "x[::-1, -1, 4:0:-3]"},
      {"shifted_difference", kOne, "x[1:] - x[:-1]"},
      {"slice_of_reshape", "x: T[6, 4, 3]", "x.transpose(0, 1).reshape(4, 18)[:, 3:11].reshape(8, 4)[1::2]"},
      {"empty_slice", kOne, "x[5:2]"},
      {"new_axes", kOne, "x[none, ..., none, 3]"},
      {"flip", kCube, "flip(x, 1).reshape(-1)"},
      {"pad", kOne, "pad(exp(x), [(1, 2), (0, 3)], value = 1.5)"},
      {"concat_rows", "x: T[n, 8], y: T[m, 8]", "concat([x, y * 2, x[:0]])"},
      {"concat_columns", "x: T[n, 5], y: T[n, 1]", "concat([x, y, -x], axis = -1)"},
      {"stack_many", "x: T[20, 3]", "stack([x[i] * i for i in range(20)], axis = 1)"},
      {"split", kOne, "split(x, [8, 16], 1)[0] * chunk(x, 3, 1)[2]"},
      {"integer_views", kCube,
       "pad(concat([x, flip(x, 0)], 2).permute(1, 2, 0), [(0, 1), (1, 0), (0, 0)], 3)", Integers, 1, 0, 100},
  };
}

Cases reduction_cases() {
  return {
      {"sum_all", kCube, "sum(x)", Floats, 168},
      {"sum_rows", kOne, "sum(x, -1)", Floats, 24},
      {"sum_columns", kOne, "sum(x, 0)", Floats, 7},
      {"sum_middle", kCube, "sum(x, 1, keepdims = true)", Floats, 7},
      {"sum_outside", kCube, "sum(x, [0, 2])", Floats, 24},
      {"sum_of_nothing", "x: T[3, 0]", "sum(x, 1)"},
      {"sum_of_repeats", "x: T[n, 1]", "sum(broadcast_to(x, [n, 40]), 1)", Floats, 40},
      {"sum_transposed", kOne, "sum(x.T * 2, 1)", Floats, 7},
      {"prod", kCube, "prod(x, 2)", Floats, 6},
      {"max", kOne, "max(x, 1)"},
      {"min", kCube, "min(x, [0, 1])"},
      {"mean", kCube, "mean(x, 1)", Floats, 7},
      {"var", kOne, "var(x, 1) + std(x, correction = 1)", Floats, 168},
      {"logsumexp", kOne, "logsumexp(x, 0)", Floats, 7},
      {"argmax", kCube, "stack([argmax(x, 1), argmin(x, 1)]) + argmax(x)", NoGradient},
      {"any_all", kOne, "concat([any(x > 1.8, 1), all(x > -1.5, 0)])", NoGradient},
      {"integer_reductions", kOne,
       "stack([T(sum(x, 1)), T(prod(x, 1)), max(x, 1), min(x, 1), T(argmax(x, 1))])", Integers, 1, -50, 120},
      {"softmax", kOne, "softmax(x * 3)", Floats, 24},
      {"softmax_columns", kCube, "softmax(x, axis = 0)", Floats, 4},
      {"softmax_symbolic", "x: T[n, m]", "softmax(x)", Floats, 12},
      {"log_softmax", kOne, "log_softmax(x)", Floats, 24},
      {"layer_norm", "x: T[2, n, 24], y: T[24], z: T[24]", "layer_norm(x, [24], y, z)", Floats, 24},
      {"layer_norm_two_axes", "x: T[n, 4, 6]", "layer_norm(x, [4, 6])", Floats, 24},
      {"rms_norm", kTwo, "rms_norm(x, 24, y)", Floats, 24},
      {"batch_statistics", kCube, "(x - mean(x, [0, 2], true)) * rsqrt(var(x, [0, 2], true) + 1e-5)", Floats,
       24},
      {"cross_entropy", "x: T[n, 5], labels: u8[n]", "cross_entropy(x, labels)", Floats, 7},
      {"cross_entropy_ignored", "x: T[n, 5, 3], labels: i64[n, 3]",
       "cross_entropy(x, labels, ignore_index = 2)", Floats, 21},
      {"cross_entropy_soft", "x: T[n, 5], y: T[n, 5]", R"(cross_entropy(x, softmax(y), reduction = "none"))",
       Floats, 5},
      {"regression_losses", "x: T[n, 3], y: T[n, 3]", R"(mse_loss(x, y) + l1_loss(x, y, "sum"))", Floats, 21},
      // These reach each way in which a back end divides up a reduction.
      {"warp_rows", "x: T[1001, 200]", "softmax(x) * 200", Large, 200},
      {"held_rows", "x: T[600, 1024], y: T[1024]", "layer_norm(x, 1024, y)", Large, 1024},
      {"ragged_rows", "x: T[3, 3001]", "log_softmax(x)", Large, 3001},
      {"looped_rows", "x: T[140, 9001]", "x - mean(x, 1, true)", Large, 9001},
      {"split_rows", "x: T[2, 200000]", "softmax(x) * 100000", Large, 200000},
      {"split_sum", "x: T[300001]", "sum(x * x)", Large, 300001},
      {"split_columns", "x: T[5000, 40]", "sum(x, 0)", Large, 5000},
      {"split_column_passes", "x: T[3000, 7]", "x * rsqrt(var(x, 0))", Large, 3000},
      {"many_columns", "x: T[3, 70001]", "max(x, 0)", Large},
  };
}

Cases product_cases() {
  return {
      {"matmul", "x: T[n, 24], y: T[24, 16]", "x @ y", Floats, 24},
      {"matmul_transposed", "x: T[24, n], y: T[m, 24]", "x.T @ y.T", Floats, 24},
      {"matmul_vectors", "x: T[24], y: T[24, 5], z: T[5]", "x @ y @ z + (y @ z) @ x", Floats, 120},
      {"matmul_batched", "x: T[2, 3, n, 8], y: T[2, 3, 8, 5]", "x @ y", Floats, 8},
      {"matmul_broadcast", "x: T[2, 1, n, 8], y: T[3, 8, 5]", "x @ y", Floats, 15},
      {"matmul_shared_left", "x: T[n, 8], y: T[3, 8, 5]", "x @ y", Floats, 15},
      {"matmul_shared_right", "x: T[3, n, 8], y: T[8, 5]", "x @ y", Floats, 21},
      {"matmul_slices", "x: T[n, 24], y: T[24, 9]",
       "x[:, 1:12] @ y[1::2][:11, 2:] + x[::-1, :11] @ y[:11, :7]", Floats, 22},
      {"matmul_outer", "x: T[n, 1], y: T[1, m]", "x @ y", Floats, 12},
      {"matmul_of_nothing", "x: T[2, 0], y: T[0, 3]", "x @ y"},
      {"linear", "x: T[n, 24], y: T[16, 24], z: T[16]", "linear(x, y, z)", Floats, 24},
      {"linear_relu", "x: T[2, n, 24], y: T[16, 24], z: T[16]", "relu(linear(x, y, z))", NoGradient, 24},
      {"linear_residual", "x: T[n, 16], y: T[16, 16], z: T[16]", "x + linear(x, y, z)", Floats, 16},
      {"linear_gelu", "x: T[n, 24], y: T[10, 24], z: T[10]", "gelu(linear(x, y, z))", Floats, 24, -0.5, 0.5},
      {"attention", "x: T[2, n, 3, 8]",
       "softmax(x.transpose(1, 2) @ x.permute(0, 2, 3, 1) / 8) @ x.transpose(1, 2)", Floats, 8, -1, 1},
      {"integer_matmul", "x: T[2, n, 6], y: T[6, 5]", "x @ y", Integers, 1, -20, 70},
      {"large_matmul", "x: T[300, 520], y: T[270, 520]", "x @ y.T", Large, 520},
      {"deep_matmul", "x: T[8, 20000], y: T[20000, 8]", "x @ y", Large, 20000},
      {"matrix_vector", "x: T[700], y: T[333, 700]", "y @ x + x @ y.T", Large, 700},
  };
}

}  // namespace

const Cases& op_cases() {
  static const Cases kAll = [] {
    Cases all;
    add_scalar_functions(all);
    for (const Cases& more : {element_cases(), view_cases(), reduction_cases(), product_cases(),
                              indexing_cases(), image_cases(), attention_cases(), control_cases()}) {
      all.insert(all.end(), more.begin(), more.end());
    }
    return all;
  }();
  return kAll;
}

const SymbolValues& op_case_symbols() {
  static const SymbolValues kValues = {7, 12};
  return kValues;
}

std::vector<DType> OpCase::dtypes() const {
  using enum DType;
  if (types == Integers) {
    return {I8, I16, I32, I64, U8, U16, U32, U64};
  }
  return types == Large ? std::vector{F32, BF16} : std::vector{F64, F32, F16, BF16};
}

compiler::Model OpCase::model(DType type) const {
  std::string source =
      fmt::format("T = {}\ndim n <= 100\ndim m <= 100\nexport fn forward({}) -> result {{ result = {} }}\n",
                  name_of(type), inputs, expression);
  compiler::Model forward = compiler::trace_source(name, source);
  if (!has_gradient()) {
    return forward;
  }
  std::vector<std::string> varied;
  for (const Buffer& input : forward.functions[0].inputs) {
    if (is_float(input.type)) {
      varied.push_back(input.name);
    }
  }
  // The weights are multiples of 1/8, which every float type holds exactly.
  source += fmt::format(R"(
    export fn backward({0}) -> (loss, d_{2}) {{
      result = {1}
      weights = T((arange(result.size) * 7 % 17 - 6) / 8).reshape(result.shape)
      loss = sum(result * weights)
      [d_{2}] = grad(loss, [{3}])
    }})",
                        inputs, expression, join(varied, ", d_"), join(varied));
  return compiler::trace_source(name, source);
}

NamedTensors OpCase::sample_inputs(const compiler::Model& model) const {
  NamedTensors tensors;
  for (const Buffer& input : model.functions[0].inputs) {
    const bool is_label = !is_float(input.type) && types != Integers;
    tensors.emplace(input.name, uniform_tensor(input.type, evaluate(input.shape, op_case_symbols()),
                                               is_label ? 0 : low, is_label ? 5 : high, tensors.size()));
  }
  return tensors;
}

}  // namespace tape::test
