# The fused layers of com.microsoft, which ONNX Runtime's optimisers write.

fn _plus(x, bias) { return x if bias == none else Add(x, bias) }

fn Gelu(X) { return gelu(X) }
fn BiasGelu(X, Bias) { return gelu(Add(X, Bias)) }
fn FastGelu(X, Bias = none) { return gelu(_plus(X, Bias), "tanh") }
fn QuickGelu(X, alpha = 1.702) { return Swish(X, alpha) }
fn BiasAdd(X, Bias, Skip) { return Sum(X, Bias, Skip) }
fn GemmFastGelu(X, W, Bias = none) { return FastGelu(MatMul(X, W), Bias) }

fn BiasSplitGelu(X, Bias) {
  values, gates = Split(Add(X, Bias), axis = -1, outputs = 2)
  return values * gelu(gates)
}

# ---------------------------------------------------------------------- Products and convolutions

fn _activated(x, name, numbers) {
  names = ["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip", "Elu", "Selu", "Softplus", "Softsign",
           "ThresholdedRelu"]
  rules = [Relu, Sigmoid, Tanh, LeakyRelu, HardSigmoid, HardSwish, Clip, Elu, Selu, Softplus, Softsign, ThresholdedRelu]
  if name == none { return x }
  _one_of(name, names, "the activation")
  rule = [each for own, each in zip(names, rules) if own == name][0]
  if name in ["HardSigmoid", "Clip", "Selu"] and len(numbers) > 1 { return rule(x, numbers[0], numbers[1]) }
  return rule(x, numbers[0]) if name in ["LeakyRelu", "Elu", "ThresholdedRelu"] and len(numbers) > 0 else rule(x)
}

fn FusedMatMul(A, B, alpha = 1.0, transA = 0, transB = 0, transBatchA = 0, transBatchB = 0) {
  fn turned(x, batch, last) {
    if batch != 0 { x = moveaxis(x, 0, -2) }
    return x.mT if last != 0 and x.ndim > 1 else x
  }
  y = MatMul(turned(A, transBatchA, transA), turned(B, transBatchB, transB))
  return y if alpha == 1 else y * alpha
}

fn TransposeMatMul(A, B, alpha = 1.0, transA = 0, transB = 0) { return FusedMatMul(A, B, alpha, transA, transB) }

fn FusedGemm(A, B, C = none, alpha = 1.0, beta = 1.0, transA = 0, transB = 0, activation = none, activation_alpha = none,
             activation_beta = none, activation_gamma = none) {
  numbers = [each for each in [activation_alpha, activation_beta, activation_gamma] if each != none]
  return _activated(Gemm(A, B, C, alpha, beta, transA, transB), activation, numbers)
}

fn FusedConv(X, W, B = none, Z = none, auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none,
             strides = none, activation = none, activation_params = []) {
  return _activated(_plus(Conv(X, W, B, auto_pad, dilations, group, kernel_shape, pads, strides), Z), activation, activation_params)
}

fn NhwcConv(X, W, B = none, auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none, strides = none) {
  return moveaxis(Conv(moveaxis(X, -1, 1), moveaxis(W, -1, 1), B, auto_pad, dilations, group, kernel_shape, pads, strides), 1, -1)
}

# ------------------------------------------------------------------------------------------ Norms

fn SkipLayerNormalization(X, Skip, Scale, Shift = none, Bias = none, epsilon = 1e-12) {
  total = _plus(Add(X, Skip), Bias)
  return LayerNormalization(total, Scale, Shift, -1, epsilon, 1, 3) + [total]
}

fn SkipSimplifiedLayerNormalization(X, Skip, Scale, Bias = none, epsilon = 1e-12) {
  total = _plus(Add(X, Skip), Bias)
  y, inverse = SimplifiedLayerNormalization(total, Scale, -1, epsilon)
  return y, zeros_like(inverse), inverse, total
}

fn EmbedLayerNormalization(Ids, Segments, Words, Places, Kinds, Scale, Shift, Mask = none, Positions = none, epsilon = 1e-12,
                           mask_index_type = 1) {
  total = Add(Gather(Words, Ids), Gather(Places, _or(Positions, _numbers(Ids.shape[1]))))
  if Segments != none { total = Add(total, Gather(Kinds, Segments)) }
  lengths = zeros(len(Ids), dtype = i32) if Mask == none else i32(sum(Mask == 1, 1))
  return LayerNormalization(total, Scale, Shift, -1, epsilon, 1, 1), lengths, total
}

fn GroupNorm(X, Scale, Shift, groups, activation, channels_last = 1, epsilon = 1e-5) {
  y = GroupNormalization_21(moveaxis(X, -1, 1) if channels_last != 0 else X, Scale, Shift, groups, epsilon)
  if activation != 0 { y = silu(y) }
  return moveaxis(y, 1, -1) if channels_last != 0 else y
}
