# The quantized ops of com.microsoft, which ONNX Runtime's quantizers write.

fn QuantizeLinear(X, Scale, Zero = none, axis = 1, output_dtype = 0) { return _onnx_quantize(X, Scale, Zero, axis, 0, output_dtype) }
fn DequantizeLinear(X, Scale, Zero = none, axis = 1) { return _onnx_dequantize(X, Scale, Zero, axis) }

# The first `count` fields of `bits` bits along the last axis of some bytes. The low bits come first.
fn _unpacked(bytes, bits, count) {
  _one_of(bits, [2, 4, 8], "the number of bits")
  fields = bytes if bits == 8 else flatten((bytes[..., none] >> u8(_numbers(8 // bits) * bits)) & (2 ** bits - 1), -2)
  return fields if fields.shape[-1] == count else fields[..., :count]
}

# The product is in the type of A whatever `accuracy_level` allows. ../packed_weights.h gives most nodes an `encoding`.
fn MatMulNBits(A, B, Scales, Zeros = none, Groups = none, Bias = none, attribute_K, attribute_N, block_size, bits = 4,
               accuracy_level = 0, encoding = none) {
  if encoding != none { return _plus(MatMul(A, _as(_composite("dequantize", [B], ["encoding", encoding])[0], A).T), Bias) }
  rows, blocks = attribute_N, (attribute_K + block_size - 1) // block_size
  steps = f32(_unpacked(_reshape(B, [rows, blocks * block_size * bits // 8]), bits, attribute_K))
  scales, zeros = f32(_reshape(Scales, [rows, blocks])), none if Zeros == none else _reshape(Zeros, [rows, -1])
  if zeros != none and zeros.dtype == u8 { zeros = _unpacked(zeros, bits, blocks) }
  fn spread(values) {
    return repeat_interleave(values, block_size, 1)[:, :attribute_K] if Groups == none else index_select(values, 1, Groups[:attribute_K])
  }
  weight = (steps - (2 ** (bits - 1) if zeros == none else spread(f32(zeros)))) * spread(scales)
  return _plus(MatMul(A, _as(weight, A).T), Bias)
}

# The 16 values of each of bitsandbytes' types: FP4, and then NF4, which has quantiles of the normal distribution.
_fp4_levels = [0.0, 1 / 192, 2 / 3, 1.0, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_four_bit_levels = [_fp4_levels + [-level for level in _fp4_levels],
                    [-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
                     0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0]]

# Blocks run on from one row to the next, and a byte's high bits come first.
fn MatMulBnb4(A, B, Largest, attribute_K, attribute_N, block_size, quant_type, training_mode = 0, transB = 1) {
  _one_of(quant_type, [0, 1], "quant_type")
  count = attribute_N * attribute_K
  codes = flatten(stack([flatten(B) >> 4, flatten(B) & 15], 1))[:count]
  levels = index_select(f32(_four_bit_levels[quant_type]), 0, codes)
  weight = _as(reshape(levels * repeat_interleave(f32(Largest), block_size, 0)[:count], attribute_N, attribute_K), A)
  return MatMul(A, weight.T if transB != 0 else weight)
}

# Bytes hold several fields each along the last axis. Tensors of 4-bit types are unpacked already.
fn GatherBlockQuantized(X, Indices, Scales, Zeros = none, bits = 4, block_size = 128, gather_axis = 0, quantize_axis = 1,
                        unpacked = 0) {
  along, across = _axis(gather_axis, X.ndim), _axis(quantize_axis, X.ndim)
  assert along != across, "gathering along the quantized axis is not supported"
  places = _from_start(flatten(Indices), X.shape[along])
  inside = (places >= 0) & (places < X.shape[along])
  steps, scales, zeros = [none if x == none else index_select(x, along, where(inside, places, 0)) for x in [X, Scales, Zeros]]
  if unpacked == 0 {
    steps = _unpacked(steps, bits, steps.shape[-1] * 8 // bits)
    zeros = full(scales.shape, 2 ** (bits - 1), u8) if zeros == none else _unpacked(zeros, bits, scales.shape[-1])
  }
  y = where(_lying_along(inside, along, X.ndim), _onnx_dequantize(steps, scales, zeros, across, block_size), 0)
  return reshape(y, y.shape[:along] + Indices.shape + y.shape[along + 1:])
}

fn MatMulIntegerToFloat(A, B, ScaleA, ScaleB, ZeroA = none, ZeroB = none, Bias = none) {
  return _plus(_as(f32(MatMulInteger(A, B, ZeroA, ZeroB)) * (f32(_single(ScaleA)) * f32(_single(ScaleB))), ScaleA), Bias)
}

fn DynamicQuantizeMatMul(A, B, ScaleB, ZeroB = none, Bias = none) {
  steps, scale, zero = DynamicQuantizeLinear(A)
  return MatMulIntegerToFloat(steps, B, scale, ScaleB, zero, ZeroB, Bias)
}

# The weights lie transposed, with a scale for each direction or each column. The input is rounded to bytes as a whole, and
# the hidden state at each step.
fn DynamicQuantizeLSTM(X, W, R, B, Lengths, H, C, P, ScaleW, ZeroW, ScaleR, ZeroR, activation_alpha = none, activation_beta = none,
                       activations = none, clip = none, direction = "forward", hidden_size = none, input_forget = 0) {
  fn restored(steps, scale, zero) { return ((f32(steps) - f32(reshape(zero, len(steps), 1, -1))) * reshape(scale, len(steps), 1, -1)).mT }
  fn rounded(x) {
    steps, scale, zero = DynamicQuantizeLinear(x)
    return (f32(steps) - f32(zero)) * scale
  }
  weights = [restored(W, ScaleW, ZeroW), restored(R, ScaleR, ZeroR), B]
  _check_hidden(weights[1], hidden_size, 4)
  return _lstm(rounded(X), weights, Lengths, [H, C], P, activations, activation_alpha, activation_beta, clip, direction, input_forget, 0, rounded)
}

fn QGemm(A, ScaleA, ZeroA, B, ScaleB, ZeroB, C = none, ScaleY = none, ZeroY = none, alpha = 1.0, transA = 0, transB = 0) {
  sums = _plus(MatMulInteger(A.T if transA != 0 else A, B.T if transB != 0 else B, ZeroA, ZeroB), C)
  scale = alpha * _scalar(ScaleA) * _single(ScaleB)
  return f32(sums) * scale if ScaleY == none else _quantized(f32(sums) * (scale / _scalar(ScaleY)), _scalar(ZeroY), ZeroY.dtype)
}

# ------------------------------------------------------------- Float ops between quantized tensors

fn _requantized(y, scale, zero, like) { return _quantized(y / _scalar(scale), _scalar(zero), _or(zero, like).dtype) }

fn _between_quantized(function) {
  return fn(A, ScaleA, ZeroA, B, ScaleB, ZeroB, ScaleY, ZeroY = none) {
    return _requantized(function(DequantizeLinear(A, ScaleA, ZeroA), DequantizeLinear(B, ScaleB, ZeroB)), ScaleY, ZeroY, A)
  }
}

QLinearAdd = _between_quantized(Add)
QLinearMul = _between_quantized(Mul)

fn QLinearWhere(Condition, A, ScaleA, ZeroA, B, ScaleB, ZeroB, ScaleY, ZeroY) {
  return _between_quantized(fn(a, b) { return Where(Condition, a, b) })(A, ScaleA, ZeroA, B, ScaleB, ZeroB, ScaleY, ZeroY)
}

fn QLinearSigmoid(X, ScaleX, ZeroX, ScaleY, ZeroY = none) { return _requantized(sigmoid(DequantizeLinear(X, ScaleX, ZeroX)), ScaleY, ZeroY, X) }

fn QLinearLeakyRelu(X, ScaleX, ZeroX, ScaleY, ZeroY = none, alpha = 0.01) {
  return _requantized(leaky_relu(DequantizeLinear(X, ScaleX, ZeroX), alpha), ScaleY, ZeroY, X)
}

fn QLinearSoftmax(X, ScaleX, ZeroX, ScaleY, ZeroY, opset, axis = -1) {
  return _requantized((Softmax if opset < 13 else Softmax_13)(DequantizeLinear(X, ScaleX, ZeroX), axis), ScaleY, ZeroY, X)
}

# Each part is a tensor, its scale and its zero point.
fn QLinearConcat(ScaleY, ZeroY, *Parts, axis) {
  parts = [DequantizeLinear(Parts[first], Parts[first + 1], Parts[first + 2]) for first in range(0, len(Parts), 3)]
  return _requantized(_concatenated(parts, axis), ScaleY, ZeroY, ZeroY)
}

fn _quantized_pool(pool, x, scale_x, zero_x, scale_y, zero_y, channels_last) {
  y = pool(DequantizeLinear(moveaxis(x, -1, 1) if channels_last != 0 else x, scale_x, zero_x))
  return _requantized(moveaxis(y, 1, -1) if channels_last != 0 else y, scale_y, zero_y, x)
}

fn QLinearGlobalAveragePool(X, ScaleX, ZeroX, ScaleY, ZeroY, channels_last = 0) {
  return _quantized_pool(GlobalAveragePool, X, ScaleX, ZeroX, ScaleY, ZeroY, channels_last)
}

fn QLinearAveragePool(X, ScaleX, ZeroX, ScaleY, ZeroY = none, kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, channels_last = 0,
                      count_include_pad = 0, pads = none, strides = none) {
  fn pool(x) {
    return AveragePool(x, kernel_shape = kernel_shape, auto_pad = auto_pad, ceil_mode = ceil_mode,
                       count_include_pad = count_include_pad, pads = pads, strides = strides)
  }
  return _quantized_pool(pool, X, ScaleX, ZeroX, ScaleY, ZeroY, channels_last)
}
