# Quantized ops. Their products are exact.

# A scale or a zero point for the whole of x, for each index along `axis`, or for each block along it.
fn _spread_over(x, values, axis, block_size) {
  if values.size == 1 { return _scalar(values) }
  if block_size == 0 { return _lying_along(_fit(values, [x.shape[axis]]), axis, x.ndim) }
  return _fit(index_select(values, axis, _numbers(x.shape[axis]) // block_size), x.shape)
}

# A cast saturates.
fn _quantized(x, zero_point, dtype) { return tensor(round(x) + (0 if zero_point == none else f32(zero_point)), dtype) }

fn QuantizeLinear(X, Scale, Zero = none, axis = 1, block_size = 0, output_dtype = 0, precision = 0, saturate = 1) {
  work = Scale.dtype if precision == 0 else _type(precision)
  dtype = Zero.dtype if Zero != none else u8 if output_dtype == 0 else _type(output_dtype)
  steps = _wide(tensor(X, work) / tensor(_spread_over(X, Scale, axis, block_size), work))
  if dtype in [f8e4m3, f8e5m2] { return _converted(steps if Zero == none else steps + f32(_spread_over(X, Zero, axis, block_size)), dtype, saturate) }
  y = _quantized(steps, none if Zero == none else _spread_over(X, Zero, axis, block_size), dtype)
  limits = _sub_byte_range(output_dtype)
  return y if limits == none else clamp(y, limits[0], limits[1])
}

fn DequantizeLinear(X, Scale, Zero = none, axis = 1, block_size = 0, output_dtype = 0) {
  work = f32 if is_floating_point(X) else i32
  steps = work(X) if Zero == none else work(X) - work(_spread_over(X, Zero, axis, block_size))
  return tensor(f32(steps) * _spread_over(X, Scale, axis, block_size), Scale.dtype if output_dtype == 0 else _type(output_dtype))
}

_onnx_quantize, _onnx_dequantize = QuantizeLinear, DequantizeLinear

fn DynamicQuantizeLinear(X) {
  low, high = minimum(amin(X), 0), maximum(amax(X), 0)
  scale = where(low == high, 1, (high - low) / 255)
  zero = _quantized(-low / scale, none, u8)
  return _quantized(X / scale, zero, u8), scale, zero
}

# The left operand's scale and zero point may be for each row.
fn _by_row(values) { return values[:, none] if values != none and values.ndim == 1 and values.size != 1 else _single(values) }
fn _single(values) { return _scalar(values) if values != none and values.size == 1 else values }

fn MatMulInteger(A, B, ZeroA = none, ZeroB = none) {
  A, B = _factors(A, B)
  zeros = [tensor(0 if zero == none else zero, x.dtype) for x, zero in [[A, _by_row(ZeroA)], [B, _single(ZeroB)]]]
  return _composite("integer_product", [A, B] + zeros)[0]
}

fn QLinearMatMul(A, ScaleA, ZeroA, B, ScaleB, ZeroB, ScaleY, ZeroY) {
  scale = f32(_by_row(ScaleA)) * f32(_single(ScaleB)) / f32(_by_row(ScaleY))
  return _quantized(f32(MatMulInteger(A, B, ZeroA, ZeroB)) * scale, _by_row(ZeroY), ZeroY.dtype)
}

# [batch, places..., channels, taps...]. Bytes wrap, so this pads with the zero point.
fn _byte_windows(X, axes, zero) {
  windows = pad(_to_last(X) - zero, [(0, 0)] + [axis[3:] for axis in axes] + [(0, 0)]) + zero
  for number, (size, step, gap, before, after) in enumerate(axes) {
    windows = _window(windows, number + 1, size, step, gap)
  }
  return windows
}

fn ConvInteger(X, W, ZeroX = none, ZeroW = none, auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none,
               strides = none) {
  _check_kernel(W, kernel_shape)
  axes = _geometry(X.shape[2:], W.shape[2:], strides, dilations, pads, auto_pad)
  X = X if _is_fixed(X.shape[1]) else _with_channels(X, W.shape[1] * group)
  assert X.shape[1] == W.shape[1] * group and len(W) % group == 0, "in " + group + " groups, " + W + " does not suit " + X
  zero = tensor(0 if ZeroX == none else _scalar(ZeroX), X.dtype)
  zeros = reshape(broadcast_to(tensor(0 if ZeroW == none else _single(ZeroW), W.dtype), [len(W)]), group, 1, -1)
  depth = W.size // len(W)
  if W.shape[1] == 1 and len(W) == group and depth <= 64 {
    taps, weights = i32(flatten(_byte_windows(X, axes, zero), X.ndim)), i32(flatten(W, 1)) - i32(zeros[:, 0])
    sums = -i32(zero) * i32(sum(weights, 1))
    for tap in range(depth) { sums += taps[..., tap] * weights[:, tap] }
    return _from_last(sums)
  }
  # Each group is a batch of its own. With its channels last, a row is copied in runs.
  groups = flatten(swapaxes(reshape(X, [len(X), group, W.shape[1]] + X.shape[2:]), 0, 1), 0, 1)
  rows = moveaxis(_byte_windows(groups, axes, zero), X.ndim - 1, -1)
  sums = _composite("integer_product", [reshape(rows, group, -1, depth), reshape(_to_last(W), group, -1, depth).mT, zero, zeros])[0]
  return _from_last(reshape(swapaxes(sums, 0, 1), [len(X)] + rows.shape[1:X.ndim - 1] + [len(W)]))
}

fn QLinearConv(X, ScaleX, ZeroX, W, ScaleW, ZeroW, ScaleY, ZeroY, B = none, auto_pad = "NOTSET", dilations = none, group = 1,
               kernel_shape = none, pads = none, strides = none) {
  sums = ConvInteger(X, W, ZeroX, ZeroW, auto_pad, dilations, group, kernel_shape, pads, strides)
  if B != none { sums += _spread_over(sums, B, 1, 0) }
  return _quantized(f32(sums) * (_scalar(ScaleX) * _spread_over(sums, ScaleW, 1, 0) / _scalar(ScaleY)), _scalar(ZeroY), ZeroY.dtype)
}
