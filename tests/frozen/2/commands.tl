# Between them, these functions use every composite that runs on one rank, and weights with checksums.

dim 2 <= n <= 8

filters = param([[[[0.5, -1.0], [0.25, 2.0]]], [[[1.5, 0.5], [-0.75, 1.0]]]])

export fn layers(x: f32[1, 1, 6, 6], q: f32[1, 1, n, 8]) -> (y, dx, dfilters, a, dq) {
  z = conv2d(x, filters, padding = 1)
  y = max_pool2d(z, 3, 2, 1) + avg_pool2d(z, 3, 2, 1, count_include_pad = false)
  dx, dfilters = grad(sum(y * y), [x, filters])
  a = scaled_dot_product_attention(q, q, q, is_causal = true)
  dq = grad(sum(a * a), q)
}

export fn order(x: f32[3, 70], ids: i64[70], k: i64) -> (sums, ranks, best, added, least) {
  sums, ranks, best = cumsum(x, 1), argsort(x), topk(x, 4)[0]
  added = index_add(x[:, :5], 1, ids, x)
  least = _threshold(x, k)
}

export fn recurrent(x: f32[n, 2, 12], w: f32[12, 3]) -> (y, dx, dw) {
  y = _recur("lstm", x, w, none, [zeros(2, 3)] * 2, true)[1]
  dx, dw = grad(sum(y * y), [x, w])
}
