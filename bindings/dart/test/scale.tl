dim n <= 16
factor = param([2.0, 3.0])

export fn scale(x: f32[n, 2]) -> (y) {
  assert x >= 0, "x must not be negative"
  print("total", sum(x))
  y = x * factor
}
