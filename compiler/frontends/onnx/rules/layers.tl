# Matrix products, norms and losses.

fn _factors(A, B) {
  A, B = _aligned([A, B], 2)
  inner = 0 if B.ndim == 1 else -2
  if A.ndim > 0 and B.ndim > 0 and not (_is_fixed(A.shape[-1]) and _is_fixed(B.shape[inner])) {
    size = _equated(A.shape[-1], B.shape[inner])
    A, B = _fit(A, _resized(A.shape, -1, size)), _fit(B, _resized(B.shape, inner, size))
  }
  return A, B
}

fn MatMul(A, B) {
  A, B = _factors(A, B)
  return A @ B
}

fn Gemm(A, B, C = none, alpha = 1.0, beta = 1.0, transA = 0, transB = 0) {
  assert A.ndim == 2 and B.ndim == 2, "expected matrices, found " + A + " and " + B
  product = MatMul(A.T if transA != 0 else A, B.T if transB != 0 else B)
  y = product if alpha == 1 else product * alpha
  if C != none and beta != 0 { y = Add(y, _autocast(C if beta == 1 else C * beta)) }
  return _as(y, product)
}

fn Einsum(*Operands, equation) { return _as(einsum(equation, Operands), _autocast(Operands[0])) }

fn Det(X) { return linalg.det(X) }

# ------------------------------------------------------------------------------------------ Norms

# Over all the axes from `axis` on. The pattern matcher calls this too.
fn _normalized(x, axis, epsilon, centred, dtype) {
  return tensor(reshape(_normalize(Flatten(_wide(x), axis) if axis != -1 else _wide(x), epsilon, centred), x.shape), dtype)
}

fn _stashed(x, code) { return f64(x) if code == 11 else _wide(x) }

fn LayerNormalization(X, Scale, Bias = none, axis = -1, epsilon = 1e-5, stash_type = 1, outputs) {
  x = _stashed(X, stash_type)
  y = Mul(_normalized(x, axis, epsilon, true, x.dtype), Scale)
  y = _as(y if Bias == none else Add(y, Bias), X)
  if outputs == 1 { return y }
  axes = range(_axis(axis, X.ndim), X.ndim)
  return y, tensor(mean(x, axes, true), _type(stash_type)), tensor(rsqrt(var(x, axes, true) + epsilon), _type(stash_type))
}

fn RMSNormalization(X, Scale, axis = -1, epsilon = 1e-5, stash_type = 1) {
  x = _stashed(X, stash_type)
  return _as(Mul(_normalized(x, axis, epsilon, false, x.dtype), Scale), Scale)
}

# ONNX Runtime's optimiser writes this in the default domain.
fn SimplifiedLayerNormalization(X, Scale, axis = -1, epsilon = 1e-5, stash_type = 1) {
  squares = mean(square(_stashed(X, stash_type)), range(_axis(axis, X.ndim), X.ndim), true)
  return RMSNormalization(X, Scale, axis, epsilon, stash_type), rsqrt(squares + epsilon)
}

fn _with_channels(x, count) { return _fit(x, _resized(x.shape, 1, count)) }

fn InstanceNormalization(X, Scale, Bias, epsilon = 1e-5) {
  x, whole, groups = _with_channels(X, Scale.size), _unreshaped(X), Scale.size
  # PyTorch writes a group norm as this op on [batch, groups, -1]. That reshape would copy channels-last images.
  if x.ndim == 3 and whole.ndim > 3 and len(whole) == len(x) and _is_fixed(whole.shape[1]) and whole.shape[1] % groups == 0 {
    scale, bias = [repeat_interleave(reshape(each, groups), whole.shape[1] // groups, 0) for each in [Scale, Bias]]
    return reshape(group_norm(whole, groups, scale, bias, epsilon), x.shape)
  }
  return group_norm(x, groups, Scale, Bias, epsilon)
}

# Until opset 21 there is one scale and one bias for each group.
fn GroupNormalization(X, Scale, Bias, num_groups, epsilon = 1e-5) {
  Scale, Bias = [repeat_interleave(_fit(each, [num_groups]), X.shape[1] // num_groups, 0) for each in [Scale, Bias]]
  return GroupNormalization_21(X, Scale, Bias, num_groups, epsilon)
}

fn GroupNormalization_21(X, Scale, Bias, num_groups, epsilon = 1e-5, stash_type = 1) {
  return _as(group_norm(_stashed(_with_channels(X, Scale.size), stash_type), num_groups, Scale, Bias, epsilon), X)
}

# Until opset 14, asking for more than the first output means training.
fn BatchNormalization(X, Scale, Bias, Centre, Spread, epsilon = 1e-5, momentum = 0.9, spatial = 1, outputs) {
  if spatial != 0 { return BatchNormalization_14(X, Scale, Bias, Centre, Spread, epsilon, momentum, 0 if outputs == 1 else 1) }
  assert outputs == 1, "training with spatial = 0 is not supported"
  return _as((_wide(X) - Centre) * (Scale * rsqrt(_wide(Spread) + epsilon)) + Bias, X)
}

fn BatchNormalization_14(X, Scale, Bias, Centre, Spread, epsilon = 1e-5, momentum = 0.9, training_mode = 0) {
  x = _with_channels(X[:, none] if X.ndim == 1 else X, Scale.size)
  if training_mode == 0 { return reshape(batch_norm(x, Centre, Spread, Scale, Bias, false, eps = epsilon), x.shape[:X.ndim]) }
  others = [axis for axis in range(x.ndim) if axis != 1]
  centre, spread = mean(_wide(x), others), var(_wide(x), others)
  return (reshape(batch_norm(x, centre, spread, Scale, Bias, false, eps = epsilon), x.shape[:X.ndim]),
          _as(Centre * momentum + centre * (1 - momentum), Centre), _as(Spread * momentum + spread * (1 - momentum), Spread))
}

fn MeanVarianceNormalization(X, axes = [0, 2, 3]) { return _as((_wide(X) - mean(_wide(X), axes, true)) / (std(_wide(X), axes, true) + 1e-9), X) }

fn LpNormalization(X, axis = -1, p = 2) {
  _one_of(p, [1, 2], "the order")
  norm = (_sum_of_sizes if p == 1 else _length)(_wide(X), axis, true)
  return _as(X / where(norm == 0, 1, norm), X)
}

fn LRN(X, size, alpha = 1e-4, beta = 0.75, bias = 1.0) {
  squares = sum(_window(_padded(square(_wide(X)), 1, (size - 1) // 2, size // 2), 1, size, 1, 1), -1)
  return _as(X / (bias + alpha / size * squares) ** beta, X)
}

# ----------------------------------------------------------------------------------------- Losses

fn NegativeLogLikelihoodLoss(X, Target, Weight = none, ignore_index = none, reduction = "mean") {
  target = i64(_fit(Target, X.shape[:1] + X.shape[2:]))
  counted = full(target.shape, true) if ignore_index == none else target != ignore_index
  target = where(counted, target, 0)
  weights = where(counted, _as(1, _wide(X)) if Weight == none else index_select(_wide(Weight), 0, target), 0)
  losses = where(counted, -squeeze(_gather(_wide(X), 1, unsqueeze(target, 1)), 1) * weights, 0)
  return _as(_reduced(losses, reduction, sum(weights)), X)
}

fn SoftmaxCrossEntropyLoss(Scores, Labels, Weights = none, ignore_index = none, reduction = "mean") {
  logs = log_softmax(_wide(Scores), 1)
  return _as(NegativeLogLikelihoodLoss(logs, Labels, Weights, ignore_index, reduction), Scores), _as(logs, Scores)
}
