# Matrix products, norms, attention, recurrent layers and losses.

fn aten_matmul(x, other) { return MatMul(x, other) }
fn aten_mm(x, mat2) { return MatMul(x, mat2) }
aten_bmm = aten_mm

fn aten_linear(x, weight, bias) { return linear(_fit(x, _resized(x.shape, -1, weight.shape[-1])), weight, bias) }

# A beta of 0 leaves x out, NaN and all.
fn aten_addmm(x, mat1, mat2, beta, alpha) {
  if not is_floating_point(mat1) { beta, alpha = _truncated(beta), _truncated(alpha) }
  y = _times(MatMul(mat1, mat2), alpha)
  return y if beta == 0 else _joined(add, [y, _times(x, beta)])
}

fn aten_baddbmm(x, batch1, batch2, beta, alpha) { return aten_addmm(x, batch1, batch2, beta, alpha) }

# ------------------------------------------------------------------------------------------ Norms

fn aten_layer_norm(x, normalized_shape, weight, bias, eps) {
  return layer_norm(_fit(x, x.shape[:-len(normalized_shape)] + normalized_shape), normalized_shape, weight, bias, eps)
}

fn aten_rms_norm(x, normalized_shape, weight, eps) {
  return rms_norm(x, x.shape[-len(normalized_shape):], weight, _or(eps, 2.0 ** (-52 if x.dtype == f64 else -23)))
}

fn aten_group_norm(x, num_groups, weight, bias, eps) { return group_norm(x, num_groups, weight, bias, eps) }

# The mean and the reciprocal of the deviation, which PyTorch keeps for its gradient.
fn _statistics(x, axes, eps) { return mean(_wide(x), axes, true), rsqrt(var(_wide(x), axes, true) + eps) }

fn aten_native_layer_norm(x, normalized_shape, weight, bias, eps) {
  statistics = _statistics(detach(x), range(x.ndim - len(normalized_shape), x.ndim), eps)
  return [aten_layer_norm(x, normalized_shape, weight, bias, eps)] + statistics
}

fn aten_native_group_norm(x, weight, bias, N, C, HxW, group, eps) {
  statistics = _statistics(_reshape(x, [len(x), group, C // group * HxW]), [2], eps)
  return [group_norm(x, group, weight, bias, eps)] + [each[..., 0] for each in statistics]
}

# From the gradient of the normalised values `y`, that of the input.
fn _through_norm(g, y, rstd, axes) { return (g - mean(g, axes, true) - y * mean(g * y, axes, true)) * rstd }

fn aten_native_layer_norm_backward(grad_out, x, normalized_shape, mean, rstd, weight, bias, output_mask) {
  outer, g = range(x.ndim - len(normalized_shape)), _wide(_fit(grad_out, x.shape))
  mean, rstd = [_reshape(each, x.shape[:len(outer)] + [1] * len(normalized_shape)) for each in [mean, rstd]]
  y = (_wide(x) - mean) * rstd
  return _through_norm(g if weight == none else g * weight, y, rstd, range(len(outer), x.ndim)), sum(g * y, outer), sum(g, outer)
}

fn aten_native_group_norm_backward(grad_out, x, mean, rstd, weight, N, C, HxW, group, output_mask) {
  g, z = [_reshape(_wide(each), [N, group, C // group, HxW]) for each in [grad_out, x]]
  mean, rstd = [_reshape(each, [N, group, 1, 1]) for each in [mean, rstd]]
  y = (z - mean) * rstd
  of_x = _through_norm(g if weight == none else g * reshape(weight, group, C // group, 1), y, rstd, [2, 3])
  return _reshape(of_x, x.shape), reshape(sum(g * y, [0, 3]), C), reshape(sum(g, [0, 3]), C)
}

fn aten__native_batch_norm_legit_no_training(x, weight, bias, running_mean, running_var, momentum, eps, out_shape) {
  return batch_norm(x, running_mean, running_var, weight, bias, false, eps = eps), zeros(out_shape[1]), zeros(out_shape[2])
}

fn aten__native_batch_norm_legit_functional(x, weight, bias, running_mean, running_var, training, momentum, eps, out_shape) {
  if not training {
    return aten__native_batch_norm_legit_no_training(x, weight, bias, running_mean, running_var, momentum, eps, out_shape) + [
      running_mean, running_var]
  }
  centre, spread = [detach(flatten(each)) for each in _moments(_wide(x), [axis for axis in range(x.ndim) if axis != 1])]
  count = _product([len(x)] + x.shape[2:])
  _require(count - 2, "a batch norm needs more than one value for each channel when it trains")
  fn moved(running, value) { return none if running == none else running + momentum * (value - running) }
  return (batch_norm(x, none, none, weight, bias, true, eps = eps), centre, rsqrt(spread + eps),
          moved(running_mean, centre), moved(running_var, spread * (count / (count - 1))))
}

fn aten__native_batch_norm_legit__no_stats(x, weight, bias, training, momentum, eps, out_shape) {
  return aten__native_batch_norm_legit_functional(x, weight, bias, none, none, true, momentum, eps, out_shape)[:3]
}

# -------------------------------------------------------------------------------------- Attention

fn aten_scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa) {
  shared = 3 if enable_gqa else 2
  operands = [reshape(x, [1] * (maximum(maximum(query.ndim, key.ndim), value.ndim) - x.ndim) + x.shape) for x in [query, key, value]]
  batch = _joined(add, [zeros(x.shape[:-shared]) for x in operands]).shape
  query, key, value = [_fit(_spread(x, batch + x.shape[-shared:]), batch + x.shape[-shared:]) for x in operands]
  key, value = _fit(key, key.shape[:-1] + query.shape[-1:]), _fit(value, key.shape[:-1] + value.shape[-1:])
  if attn_mask != none {
    scores = (query.shape[:-1] + [key.shape[-2]])[query.ndim - attn_mask.ndim:]
    attn_mask = _fit(attn_mask, [1 if own == 1 else size for own, size in zip(attn_mask.shape, scores)])
  }
  return scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale)
}

# These two keep attention whole under torch.compile, where PyTorch would choose a kernel of its own.
fn aten_tapevm_attention(query, key, value, attn_mask, is_causal, scale, enable_gqa) {
  return aten_scaled_dot_product_attention(query, key, value, attn_mask, 0.0, is_causal, scale, enable_gqa)
}

fn aten_tapevm_attention_backward(grad_output, query, key, value, attn_mask, is_causal, scale, enable_gqa) {
  operands = [_alias(x) for x in [query, key, value]]
  y = aten_tapevm_attention(operands[0], operands[1], operands[2], attn_mask, is_causal, scale, enable_gqa)
  return grad(sum(y * _fit(grad_output, y.shape)), operands)
}

# -------------------------------------------------------------------------------------- Recurrent

# This stands for `lstm`, `gru`, `rnn_tanh` and `rnn_relu`, which torch.export would unroll for one length.
fn aten_tapevm_recurrent(cell, x, hx, params, has_biases, num_layers, p, train, bidirectional, batch_first) {
  directions, each = 2 if bidirectional else 1, 4 if has_biases else 2
  if batch_first { x = swapaxes(x, 0, 1) }
  fn sweeper(x, number) {
    weight_ih, weight_hh, bias_ih, bias_hh = (params[number * each:(number + 1) * each] + [none, none])[:4]
    start = [_fit(part[number], [x.shape[1], weight_hh.shape[1]]) for part in hx]
    return _sweeper(cell, linear(x, weight_ih, bias_ih), weight_hh, bias_hh, start, number % directions == 1)
  }
  ends = []
  for layer in range(num_layers) {
    if layer > 0 { x = dropout(x, p, train) }
    results = [sweep() for sweep in [sweeper(x, layer * directions + direction) for direction in range(directions)]]
    ends += [result[0] for result in results]
    x = concat([result[1] for result in results], -1)
  }
  return [swapaxes(x, 0, 1) if batch_first else x] + [stack([end[which] for end in ends]) for which in range(len(hx))]
}

# ----------------------------------------------------------------------------------------- Losses

_reductions = ["none", "mean", "sum"]

fn _labels_for(x, target) { return _fit(target, x.shape if is_floating_point(target) else x.shape[:-1] if x.ndim == 1 else x.shape[:1] + x.shape[2:]) }

fn aten_cross_entropy_loss(x, target, weight, reduction, ignore_index, label_smoothing) {
  target = reshape(target, []) if x.ndim == 1 and not is_floating_point(target) else _labels_for(x, target)
  return cross_entropy(x, target, _reductions[reduction], ignore_index, weight = weight, label_smoothing = label_smoothing)
}

fn aten_nll_loss_nd(x, target, weight, reduction, ignore_index) {
  target = reshape(target, []) if x.ndim == 1 else _labels_for(x, target)
  return nll_loss(x, target, _reductions[reduction], ignore_index, weight = weight)
}

fn _weighted(losses, weight, reduction) {
  return _reduced(losses if weight == none else _joined(multiply, [losses, weight]), _reductions[reduction], losses.size)
}

fn aten_binary_cross_entropy(x, target, weight, reduction) {
  return _weighted(binary_cross_entropy(x, _fit(target, x.shape), "none"), weight, reduction)
}

fn aten_binary_cross_entropy_with_logits(x, target, weight, pos_weight, reduction) {
  return _weighted(binary_cross_entropy_with_logits(x, _fit(target, x.shape), "none", pos_weight = pos_weight), weight, reduction)
}
