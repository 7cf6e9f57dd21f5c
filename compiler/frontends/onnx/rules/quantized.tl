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

fn _less_zero(x, zero) { return f64(x) if zero == none else Sub(f64(x), f64(zero)) }
# The left operand's scale and zero point may be for each row.
fn _by_row(values) { return values[:, none] if values != none and values.ndim == 1 and values.size != 1 else _single(values) }
fn _single(values) { return _scalar(values) if values != none and values.size == 1 else values }
# An integer sum wraps.
fn _wrapped(sums) { return i32(i64(round(sums))) }

fn MatMulInteger(A, B, ZeroA = none, ZeroB = none) {
  A, B = _factors(A, B)
  zeros = [tensor(0 if zero == none else zero, x.dtype) for x, zero in [[A, _by_row(ZeroA)], [B, _single(ZeroB)]]]
  return _composite("integer_product", [A, B] + zeros)[0]
}

fn QLinearMatMul(A, ScaleA, ZeroA, B, ScaleB, ZeroB, ScaleY, ZeroY) {
  scale = f32(_by_row(ScaleA)) * f32(_single(ScaleB)) / f32(_by_row(ScaleY))
  return _quantized(f32(MatMulInteger(A, B, ZeroA, ZeroB)) * scale, _by_row(ZeroY), ZeroY.dtype)
}

fn ConvInteger(X, W, ZeroX = none, ZeroW = none, auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none,
               strides = none) {
  weight = _less_zero(W, none if ZeroW == none else _spread_over(W, ZeroW, 0, 0))
  return _wrapped(Conv(_less_zero(X, _scalar(ZeroX)), weight, none, auto_pad, dilations, group, kernel_shape, pads, strides))
}

fn QLinearConv(X, ScaleX, ZeroX, W, ScaleW, ZeroW, ScaleY, ZeroY, B = none, auto_pad = "NOTSET", dilations = none, group = 1,
               kernel_shape = none, pads = none, strides = none) {
  sums = ConvInteger(X, W, ZeroX, ZeroW, auto_pad, dilations, group, kernel_shape, pads, strides)
  if B != none { sums += _spread_over(sums, B, 1, 0) }
  return _quantized(f32(sums) * (_scalar(ScaleX) * _spread_over(sums, ScaleW, 1, 0) / _scalar(ScaleY)), _scalar(ZeroY), ZeroY.dtype)
}
