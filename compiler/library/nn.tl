# Layers and initialisers. Their tensors have PyTorch's names, shapes and first values.

fn _fans(shape) {
  window = 1
  for size in shape[2:] { window *= size }
  return shape[1] * window, shape[0] * window
}

fn xavier_uniform(shape, gain = 1.0, dtype = f32) {
  fan_in, fan_out = _fans(shape)
  bound = gain * sqrt(6 / (fan_in + fan_out))
  return uniform(shape, -bound, bound, dtype)
}

fn xavier_normal(shape, gain = 1.0, dtype = f32) {
  fan_in, fan_out = _fans(shape)
  return normal(shape, 0.0, gain * sqrt(2 / (fan_in + fan_out)), dtype)
}

fn kaiming_uniform(shape, gain = sqrt(2), dtype = f32) {
  bound = gain * sqrt(3 / _fans(shape)[0])
  return uniform(shape, -bound, bound, dtype)
}

fn kaiming_normal(shape, gain = sqrt(2), dtype = f32) { return normal(shape, 0.0, gain / sqrt(_fans(shape)[0]), dtype) }

module Linear(in_features, out_features, bias = true, dtype = f32) {
  bound = 1 / sqrt(in_features)
  weight = param(uniform([out_features, in_features], -bound, bound, dtype))
  bias = param(uniform([out_features], -bound, bound, dtype)) if bias else none
  fn forward(x) { return linear(x, weight, bias) }
}

module LayerNorm(normalized_shape, eps = 1e-5, bias = true, dtype = f32) {
  weight = param(ones(normalized_shape, dtype = dtype))
  bias = param(zeros(normalized_shape, dtype = dtype)) if bias else none
  fn forward(x) { return layer_norm(x, normalized_shape, weight, bias, eps) }
}

module RMSNorm(normalized_shape, eps = 1e-6, dtype = f32) {
  weight = param(ones(normalized_shape, dtype = dtype))
  fn forward(x) { return rms_norm(x, normalized_shape, weight, eps) }
}

module Dropout(p = 0.5) {
  fn forward(x) { return dropout(x, p) }
}
