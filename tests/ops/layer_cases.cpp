// The op table's rows for indexing, convolution, attention and control flow.
#include "tests/ops/op_cases.h"

namespace tape::test {

using enum Types;

std::vector<OpCase> indexing_cases() {
  return {
      {"embedding", "x: T[5, 24], i: i32[n, 3]", "embedding(i, x)", Floats, 21},
      {"embedding_padding", "x: T[5, 8], i: u8[n]", "embedding(i, x, padding_idx = 2) * x[0]", NoGradient},
      {"quantiles", "x: T[n, m]", "quantile(x, [0.1, 0.5], 1) + median(x, 1) + sum(roll(diag(x), 2))", Floats,
       4},
      {"interpolate", "x: T[2, 3, n, 4]",
       R"(interpolate(x, [5, 9], mode = "bilinear") + adaptive_avg_pool2d(x, [5, 9]))", Floats, 16},
      {"large_embedding", "x: T[300, 64], i: i64[700]", "x[(i * arange(700)) % 300]", Large, 200},
      {"gather", "x: T[n, 5, 6], i: i64[n, 9, 4]", "gather(x, 1, i)", Floats, 9},
      {"gather_computed", "x: T[6, 10], i: i64[12, 1]", "take_along_axis(tanh(x).T.reshape(12, 5), i)"},
      {"index_points", "x: T[5, n, 6], i: i8[3, 1], j: i64[4]",
       "x[i, 1:, -1 - j] + x[:, 1:][[0, 2, 2]][:, :, j].mT", Floats, 12},
      {"index_neighbours", "x: T[n, 5, 6, 2], i: i64[3]", "x[:, i, i + 1]", Floats, 3},
      {"narrow_from_tensor", "x: T[n, 12], i: i64", "narrow(x, 1, i, 4)"},
      {"slice_scatter", "x: T[n, 12], y: T[n, 4], i: i64", "slice_scatter(exp(x), y, 1, i) * x"},
      {"assign_slices", "x: T[n, 12], y: T[6], i: i64",
       "fn() { z = x * 2; z[i, ::2] = y; z[:, i] += z[:, 0]; z[1:3] = 0.5; return z }()"},
      {"assign_repeated", "x: T[5, 3], y: T[m, 3], i: i64[m]", "fn() { z = x; z[i] = y; return z }()"},
      {"scatter", "x: T[n, 5], y: T[n, 9], i: i64[n, 9]", "scatter(x, 1, i, y)"},
      {"scatter_add", "x: T[5, n], y: T[m, n], i: i64[m, n]", "scatter_add(x, 0, i, y)", Floats, 12},
      {"index_add_few", "x: T[n, 5], y: T[n, 3], i: i64[3]", "index_add(x, 1, i, y)", Floats, 3},
      {"integer_index_add", "x: T[9], y: T[70]", "index_add(x, 0, i64(y) % 9, y)", Integers, 1, -20, 70},
      {"cumsum", "x: T[n, 24]", "cumsum(x, 1) + cumsum(x, 0)", Floats, 24},
      {"fft_by_matrix", "x: T[n, 12, 2]", "T(_fft(_wide(x)))", Floats, 24},
      {"fft_by_factors", "x: T[2, 148, 2]", "T(_fft(_wide(x), true))", Large, 296},
      {"fft_of_a_prime", "x: T[257, 2]", "T(_fft(_wide(x)))", Large, 514},
      {"fft_of_a_symbol", "x: T[3, n, 2]", "T(_fft(_wide(x)))", Large, 64},
      {"long_cumsum", "x: T[3, 5000]", "cumsum(x, -1)", Large, 5000},
      {"integer_cumsum", "x: T[n, m]", "cumsum(x)", Integers, 1, -20, 70},
      {"sort", "x: T[n, 24]", "sort(x)[0] + sort(x, 0, descending = true)[0]"},
      {"long_argsort", "x: T[3, 1000]", "argsort(x, descending = true)", NoGradient},
      {"integer_argsort", "x: T[n, m]", "argsort(flatten(x))", Integers, 1, -20, 70},
      {"topk", "x: T[n, 100]", "topk(x, 3)[0]"},
      {"cumsum_kernel", "x: T[n, 70, 3]", "cumsum(x, 1)", Floats, 70},
      {"threshold", "x: T[n, m], i: i64[n, 1]", "_threshold(x, i * 4 - 2)", NoGradient},
      {"weighted_threshold", "x: T[n, m], i: i64[n, 1], j: i32[n, m]", "_threshold(x, i * 3, j - 2)",
       NoGradient},
      {"searchsorted", "x: T[m], y: T[n, 5]",
       "searchsorted(sort(x)[0], y) - 20 * searchsorted(sort(x)[0], y, true)", Integers, 1, 0, 12},
      {"unfold", "x: T[n, 12]", "unfold(x, 1, 5, 2)", Floats, 3},
      {"triangles", "x: T[n, m]", "tril(x, 1) + 2 * triu(x)"},
      {"einsum", "x: T[2, n, 6], y: T[2, 6, 5], z: T[5]", "einsum('b...k,bkj,j->...b', x, y, z)", Floats, 30,
       -1, 1},
      {"einsum_diagonal", "x: T[5, 5, n], y: T[3]", "einsum('iij,a', x, y)", Floats, 15},
      {"second_gradient_of_gather", "x: T[5, 4], i: i64[m]", "grad(sum(x[i] ** 3), x)", Floats, 12, -1, 1},
  };
}

std::vector<OpCase> image_cases() {
  return {
      {"conv2d", "x: T[n, 8, 6, 5], y: T[16, 8, 3, 3], z: T[16]", "conv2d(x, y, z, padding = 1)", Floats, 210,
       -1, 1},
      {"conv2d_strided", "x: T[n, 3, 12, 9], y: T[4, 3, 3, 2]", "conv2d(x, y, none, (2, 3), (0, 2), (2, 1))",
       Floats, 112, -1, 1},
      {"conv2d_groups", "x: T[2, 6, 5, 5], y: T[4, 3, 2, 2], z: T[4, 1, 3, 3]",
       "conv2d(conv2d(x, y, padding = 'same', groups = 2), z, groups = 4)", Floats, 50, -1, 1},
      {"conv2d_pointwise", "x: T[n, 8, 4, 4], y: T[8, 8, 1, 1]", "tanh(conv2d(x, y)) + x", Floats, 112, -1,
       1},
      {"conv1d", "x: T[2, 4, m], y: T[6, 4, 3], z: T[6]", "conv1d(x, y, z, 2, 1)", Floats, 12},
      {"conv_transpose2d", "x: T[2, 4, n, 3], y: T[4, 3, 3, 2], z: T[6]",
       "conv_transpose2d(x, y, z, 2, (1, 0), 1, 2)", Floats, 168, -1, 1},
      {"conv_transpose1d", "x: T[2, 4, n], y: T[4, 3, 3]", "conv_transpose1d(x, y, stride = 3, dilation = 2)",
       Floats, 14},
      {"second_gradient_of_conv", "x: T[1, 2, 4, 4], y: T[3, 2, 2, 2]",
       "fn(g) { return sum(square(g[0])) * g[1] }(grad(sum(sin(conv2d(x, y))), [x, y]))", Floats, 32, -0.5,
       0.5},
      {"large_conv2d", "x: T[4, 32, 14, 14], y: T[32, 32, 3, 3]", "conv2d(x, y, stride = 2, padding = 1)",
       Large, 288},
      {"max_pool2d", "x: T[n, 4, 7, 8]", "max_pool2d(x, 3, 2, 1, ceil_mode = true)", Floats, 4},
      {"avg_pool2d", "x: T[2, 3, m, 7]", "avg_pool2d(x, (3, 2), 2, 1, count_include_pad = false)", Floats, 6},
      {"dilated_max_pool2d", "x: T[n, 3, 9, 7]", "max_pool2d(x, (2, 3), (3, 1), (0, 1), 2)", Floats, 3},
      {"overhanging_avg_pool2d", "x: T[2, 8, n, 6]", "avg_pool2d(x, 3, 2, 1, ceil_mode = true)", Floats, 9},
      {"second_gradient_of_pools", "x: T[1, 2, 5, 4]", "grad(sum(max_pool2d(x, 2) * avg_pool2d(x, 2)), x)",
       Floats, 4},
      {"pool1d", "x: T[2, 3, m]", "max_pool1d(x, 2) + avg_pool1d(x, 2)", Floats, 2},
      {"global_pools", "x: T[n, 3, 4, 5]", "global_avg_pool(x) + global_max_pool(x)", Floats, 20},
      {"im2col_and_back", "x: T[2, 3, 6, 5]",
       "col2im(sin(im2col(x, (3, 2), 1, 1, 2)), (6, 5), (3, 2), 1, 1, 2)", Floats, 4},
      {"batch_norm", "x: T[n, 4, 3, 3], y: T[4], z: T[4]", "batch_norm(x, none, none, y, z)", Floats, 63},
      {"batch_norm_after_convolution", "x: T[n, 3, 4, 4]",
       "(fn(w, c) { return batch_norm(conv2d(x, w, c), -c, c * c + 0.5, c - 1, c) })("
       "tensor((reshape(arange(48), 4, 3, 2, 2) % 7 - 3) / 8, x.dtype), tensor([0.5, -1.0, 2.0, 0.25], "
       "x.dtype))",
       Floats, 12},
      {"group_norm", "x: T[n, 6, 5], y: T[6], z: T[6]", "group_norm(x, 3, y, z)", Floats, 35},
  };
}

std::vector<OpCase> attention_cases() {
  const std::string heads = "x: T[2, 4, n, 16], y: T[2, 2, m, 16], z: T[2, 2, m, 16]";
  return {
      {"fused_attention", heads, "scaled_dot_product_attention(x, y, z)", Floats, 16},
      {"causal_attention", heads, "scaled_dot_product_attention(x, y, z, is_causal = true, scale = 0.3)",
       Floats, 16},
      {"masked_attention", heads + ", i: u8[n, m]",
       "scaled_dot_product_attention(x, y, z, i > 2, is_causal = true)", Floats, 16},
      {"biased_attention", heads + ", w: T[4, 1, m]", "scaled_dot_product_attention(x, y, z, w)", Floats, 16},
      {"attention_with_lengths", heads + ", i: i32[2]",
       "scaled_dot_product_attention(x, y, z, length = i + 1)", Floats, 16},
      {"causal_attention_with_length", heads + ", i: i64",
       "scaled_dot_product_attention(x, y, z, is_causal = true, length = i + n)", Floats, 16},
      {"decoding_attention", "x: T[2, 4, 1, 16], y: T[2, 2, 300, 16], z: T[2, 2, 300, 8], i: i64[2]",
       "scaled_dot_product_attention(x, y, z, is_causal = true, length = 70 * i + 3)", Floats, 300},
      {"one_query_attention", "x: T[2, 4, 1, 64], y: T[2, 2, 300, 64], z: T[2, 2, 300, 64], i: i64[2]",
       "scaled_dot_product_attention(x, y, z, is_causal = true, length = 70 * i + 3)", Large, 300},
      {"one_query_attention_over_all_keys", "x: T[3, 1, 1, 8], y: T[3, 1, m, 8]",
       "scaled_dot_product_attention(x, y, y * y)", Floats, 16},
      {"split_cache_attention", "x: T[2, 6, 2, 24], y: T[2, 2, 700, 24], i: i64[2]",
       "scaled_dot_product_attention(x, y, y * y, is_causal = true, length = 170 * i + 3)", Large, 700},
      {"windowed_attention", heads + ", i: i64",
       "scaled_dot_product_attention(x, y, z, is_causal = true, length = i + n, window = 3)", Floats, 16},
      {"capped_attention", heads + ", i: i64",
       "scaled_dot_product_attention(x, y, z, is_causal = true, length = i + n, softcap = 0.5)", Floats, 16},
      {"paged_attention", "x: T[n, 6, 24], y: T[2, 80, 24], z: T[2, 80, 20], i: i32[5, m], j: i64[2, n]",
       "paged_attention(x, y, z, i, j[0], 47 * j[1], 16)", Types::NoGradient, 200},
      {"windowed_paged_attention", "x: T[n, 2, 16], y: T[2, 35, 16], i: u8[5, 30], j: i64[2, n]",
       "paged_attention(x, y, y * y, i, j[0], 50 * j[1] + 2, 7, 0.4, window = 70, softcap = 3)",
       Types::NoGradient, 70},
      {"packed_attention", "x: T[2, 160, 384]",
       "fn(p) { return merge_heads(scaled_dot_product_attention(p[0], p[1], p[2], is_causal = true)) "
       "}([split_heads(p, 2) for p in chunk(x, 3, -1)])",
       Large, 160},
      {"whole_tiles_attention", "x: T[2, 4, 128, 64], y: T[2, 2, 256, 64]",
       "scaled_dot_product_attention(x, y, y * y, is_causal = true)", Large, 256},
      {"square_attention", "x: T[1, 2, 128, 32], i: u8[128]",
       "scaled_dot_product_attention(x, flip(x, 2), x * x) + scaled_dot_product_attention(x, x, x, i > 1)",
       Large, 128},
      {"whole_tiles_masked_attention", "x: T[2, 2, 128, 32], i: u8[128, 128]",
       "scaled_dot_product_attention(x, flip(x, 2), x, i > 1)", Large, 128},
      {"vector_products", "x: T[1, 40], y: T[24, 40], z: T[16, 24]", "linear(tanh(linear(x, y) + 1), z)",
       Floats, 40},
      {"normed_vector_products", "x: T[1, 40], y: T[24, 40], z: T[40, 24]",
       "fn(v) { return silu(linear(v, y)) * linear(v, y * y) + v @ z }(layer_norm(x, 40))", Floats, 40, -0.5,
       0.5},
      {"rotated_vector_product", "x: T[1, 40], y: T[32, 40]",
       "rotary(split_heads(linear(x, y), 2), tensor([3]), T(arange(8)) / 8)", Floats, 40},
      {"second_gradient_of_attention", "x: T[3, 8], y: T[5, 8]",
       "grad(sum(square(scaled_dot_product_attention(x, y, y))), x)", Floats, 8, -1, 1},
      {"rotary", "x: T[2, n, 8]",
       "rotary(x, arange(n), T([1, 0.5, 0.25, 0.125])) + rotary(x, arange(n), T([1, 2, 0.5, 0]), true)"},
      {"binary_cross_entropy", "x: T[n, 4], y: T[n, 4]",
       "binary_cross_entropy(x, y) + binary_cross_entropy_with_logits(x, y, 'none')", Floats, 28, 0.1, 0.9},
      {"nll_loss", "x: T[n, 5], i: i64[n]", "nll_loss(x, i)", Floats, 7},
  };
}

std::vector<OpCase> control_cases() {
  const std::string cell = "fn(h, item) { h = tanh(h @ y + item); return h, h * item }";
  const std::string recurrent = "x: T[n, 2, 4], y: T[4, 4], z: T[2, 4]";
  // The result has the outputs and every last state.
  const auto layer = [](std::string_view name, std::string_view rest) {
    return fmt::format("fn(r) {{ return concat([stack(r[0]), r[1]]) }}(_recur('{}', x, y, z, {}))", name,
                       rest);
  };
  return {
      {"lstm", "x: T[3, 2, 20], y: T[20, 5], z: T[20], s: T[2, 2, 5]", layer("lstm", "[s[0], s[1]], false"),
       Floats, 20, -0.5, 0.5},
      {"gru", "x: T[n, 3, 12], y: T[12, 4], z: T[12], s: T[3, 4], i: i32[3]",
       layer("gru", "[s], true, i + 3"), Floats, 21, -0.5, 0.5},
      {"rnn", "x: T[n, 2, 4], y: T[4, 4], z: T[4]",
       layer("tanh", "[x[0]], true") + " + " + layer("relu", "[z], false"), Floats, 14, -0.25, 0.25},
      {"second_gradient_of_lstm", "x: T[2, 1, 8], y: T[8, 2], z: T[8]",
       "grad(sum(_recur('lstm', x, y, z, [z[:2], z[2:4]], true)[1]), y)", Floats, 8, -0.5, 0.5},
      {"branches", "x: T[n, 4], y: T[4, 4], i: i64",
       "(tanh(x @ y) if i < 5 else x) * (x + y[0] if i >= 5 else 2)", Floats, 7},
      {"early_return", "x: T[n], i: i64",
       "fn() { if i > 4 { return x[i + 100] * x }; if i < 0 { return -x }; return sin(x) }()"},
      {"loop", "x: T[n, 4], i: i64",
       "fn() { k, y = 0, x; while k <= i { if k % 2 == 0 { y[k] = x[0] } else { y = y.flip(0) }; k += 1 }; "
       "return y }()",
       NoGradient},
      {"scan", recurrent, fmt::format("scan({}, z, x)[1]", cell), Floats, 14, -0.5, 0.5},
      {"scan_backwards", recurrent, fmt::format("fn(r) {{ return r[0] + r[1] }}(scan({}, z, x, true))", cell),
       Floats, 14, -0.5, 0.5},
      {"scan_unrolled", "x: T[5, 2, 4], y: T[4, 4], z: T[2, 4]", fmt::format("scan({}, z, x, true)[1]", cell),
       Floats, 10, -0.5, 0.5},
      {"second_gradient_of_scan", recurrent, fmt::format("grad(sum(scan({}, z, x)[0]), y)", cell), Floats, 14,
       -0.5, 0.5},
      {"custom_gradient", "x: T[n], y: T[n]",
       "custom_gradient(fn(a, b) { return detach(a * b) }, fn(g, r, a, b) { return g * b, g * r / b }, x, y)",
       Floats, 1, 1, 2},
  };
}

}  // namespace tape::test
