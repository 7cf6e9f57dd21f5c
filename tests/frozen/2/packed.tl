# Between them, these functions use packed weights, fp8, computed sizes and the composites that commands.tl lacks.

import fft

dim n <= 8

w4, w8, wf = [param(randn(64, 64)) for each in range(3)]

export fn products(x: f32[n, 64]) -> (y, dx, narrow) {
  y = linear(x, w4) + linear(x, w8) + linear(x, wf)
  dx = grad(sum(y * y), x)
  narrow = f32(tensor(x, f8e4m3))
}

export fn sizes(x: f32[n, 12]) -> (kept, spectrum, capped) {
  print("the largest is", amax(x))
  kept, spectrum = x[x > 0], fft.rfft(x)
  q = x[none, none]
  capped = scaled_dot_product_attention(q, q, q, softcap = 2.0)
}
