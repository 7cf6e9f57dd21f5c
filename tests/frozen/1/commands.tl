# Between them, these functions use every kind of command and of first value.

dim 2 <= n <= 8

filters = param(randn([2, 2, 3, 3]))
table = param([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
calls = state(0)

export fn layers(x: f32[1, 2, 4, 4], q: bf16[1, 1, n, 8]) -> (y, dx, dfilters, a, dq) {
  y = relu(conv2d(x, filters, padding = 1))
  dx, dfilters = grad(sum(y * y), [x, filters])
  a = scaled_dot_product_attention(q, q, q, is_causal = true)
  dq = grad(sum(f32(a)), q)
}

export fn control(x: f32[n, 2], ids: i64[n]) -> (y, halvings) {
  fn step(h, item) { return tanh(h + item), h }
  last, y = scan(step, zeros(2), x + index_select(table, 0, ids))
  halvings = 0
  while max(abs(last)) > 0.1 {
    last /= 2
    halvings += 1
  }
  if halvings > 2 { y = -y }
  calls += 1
}

export fn called(x: f32[n]) -> (y) {
  fn twice(v) { return v * 2 }
  y = external("twice", twice, x)
}
