# What tools/test_arm runs on both processors: draws, convolutions, pooling, attention, products of each type, gradients,
# a sort, a loop, narrow floats and signed bytes.

images = param(rand(4, 3, 12, 12))
filters = param(randn(8, 3, 3, 3) / 4)
weights = param(randn(10, 800) / 30)

export fn main() -> (loss, gradient, order, halves, bytes, steps, pooled, attended, narrow, sums) {
  logits = linear(layer_norm(gelu(conv2d(images, filters)).reshape(4, 800), 800), weights)
  loss = cross_entropy(logits, tensor([1, 7, 3, 0]))
  gradient = grad(loss, filters)
  order = argsort(images[0, 0])
  halves = f32(f16(images)) + f32(bf16(images))
  bytes = quotient(i8(images * 400 - 200), 3)
  features = conv2d(conv2d(images, filters), filters[:, :1], groups = 8)
  pooled = grad(sum(square(max_pool2d(features, 3, 2) + avg_pool2d(features, 3, 2))), filters)
  heads = weights.reshape(1, 2, 200, 20)
  attended = grad(sum(square(scaled_dot_product_attention(heads, heads, heads, is_causal = true))), weights)
  whole = round(weights * 60).reshape(40, 200)
  fn rounded(T, rows) { return f32(linear(T(whole[:rows]), T(whole))[:, :9] @ T(arange(9)[:, none] == arange(20))) }
  narrow = concat([rounded(f16, 1), rounded(f16, 7), rounded(bf16, 1), rounded(bf16, 7)])
  sums = _composite("integer_product", [i8(whole), u8(whole.T + 128), tensor(3, i8), tensor(130, u8)])[0]
  value, steps = i64(max(images) * 28), 0
  while value != 1 {
    value = value // 2 if value % 2 == 0 else 3 * value + 1
    steps += 1
  }
}
