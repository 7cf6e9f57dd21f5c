# What tools/test_arm runs on both processors: draws, a convolution, products, a gradient, a loop, narrow floats and
# signed bytes.

images = param(rand(4, 3, 12, 12))
filters = param(randn(8, 3, 3, 3) / 4)
weights = param(randn(10, 800) / 30)

export fn main() -> (loss, gradient, order, halves, bytes, steps) {
  logits = linear(layer_norm(gelu(conv2d(images, filters)).reshape(4, 800), 800), weights)
  loss = cross_entropy(logits, tensor([1, 7, 3, 0]))
  gradient = grad(loss, filters)
  order = argsort(images[0, 0])
  halves = f32(f16(images)) + f32(bf16(images))
  bytes = quotient(i8(images * 400 - 200), 3)
  value, steps = i64(max(images) * 28), 0
  while value != 1 {
    value = value // 2 if value % 2 == 0 else 3 * value + 1
    steps += 1
  }
}
