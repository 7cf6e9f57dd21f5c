# The attention and rotary ops of com.microsoft.

# `Positions` is [batch, length], or else one number at which every row starts.
fn RotaryEmbedding(X, Positions, Cosines, Sines, interleaved = 0, is_packed_batching = 0, num_heads = 0,
                   rotary_embedding_dim = 0, scale = 1.0) {
  assert is_packed_batching == 0, "is_packed_batching is not supported"
  size = 2 * Cosines.shape[1] if rotary_embedding_dim == 0 else rotary_embedding_dim
  if Positions.ndim < 2 { Positions = (_scalar(Positions) + _numbers(X.shape[-2]))[none] }
  return _rotated(X, Cosines, Sines, Positions, interleaved, X.shape[-1] // size if num_heads == 0 else num_heads, size)
}

# What a mask adds to the scores. A vector has the end of each row's keys, and then perhaps their start.
fn _key_bias(mask, batch, keys, filler, dtype) {
  if mask == none { return none }
  assert mask.ndim < 4, "a mask of four axes is not supported"
  if mask.ndim == 1 {
    limits = reshape(mask, 2, batch) if len(mask) == 2 * batch else _fit(mask, [batch])[none]
    mask = _numbers(keys) < limits[0][:, none]
    if len(limits) == 2 { mask = mask & (_numbers(keys) >= limits[1][:, none]) }
  }
  return tensor(where((mask[:, none, none] if mask.ndim == 2 else mask[:, none]) > 0, 0.0, filler), dtype)
}

# q, k and v are [batch, heads, positions, size], and k and v start with `past` positions that have no query.
fn _masked_attention(q, k, v, past, mask, bias, filler, scale, causal) {
  masking = _key_bias(mask, len(q), k.shape[2], filler, q.dtype)
  bias = masking if bias == none else _plus(bias, masking)
  if causal and past != 0 { bias = _plus(_attention_bias(none, q.shape[2], k.shape[2], past, none, q.dtype), bias) }
  return merge_heads(_onnx_attention(q, k, v, bias, is_causal = 1 if causal and past == 0 else 0,
                                     scale = none if scale == 0 else scale, outputs = 1)[0])
}

fn _fused_attention(projected, sizes, mask, past, bias, heads, filler, scale, causal) {
  q, k, v = [_with_heads(part, heads) for part in _parts(projected, -1, _or(sizes, [projected.shape[-1] // 3] * 3))]
  if past != none { k, v = _concatenated([past[0], k], 2), _concatenated([past[1], v], 2) }
  y = _masked_attention(q, k, v, 0 if past == none else past.shape[3], mask, bias, filler, scale, causal != 0)
  return [y, stack([k, v])] if k.shape == v.shape else y
}

fn Attention(X, W, Bias = none, Mask = none, Past = none, ScoreBias = none, PastLength = none, num_heads, do_rotary = 0,
             mask_filter_value = -10000.0, past_present_share_buffer = 0, qkv_hidden_sizes = none, rotary_embedding_dim = 0,
             scale = 0.0, unidirectional = 0) {
  assert do_rotary == 0 and past_present_share_buffer == 0, "do_rotary and past_present_share_buffer are not supported"
  return _fused_attention(_plus(MatMul(X, W), Bias), qkv_hidden_sizes, Mask, Past, ScoreBias, num_heads, mask_filter_value, scale,
                          unidirectional)
}

fn QAttention(X, W, Bias, ScaleX, ScaleW, Mask = none, ZeroX = none, ZeroW = none, Past = none, num_heads,
              mask_filter_value = -10000.0, scale = 0.0, unidirectional = 0) {
  return _fused_attention(MatMulIntegerToFloat(X, W, ScaleX, ScaleW, ZeroX, ZeroW, Bias), none, Mask, Past, none, num_heads,
                          mask_filter_value, scale, unidirectional)
}

fn MultiHeadAttention(Q, K = none, V = none, Bias = none, Mask = none, ScoreBias = none, PastKey = none, PastValue = none,
                      PastLength = none, Indirection = none, num_heads, mask_filter_value = -10000.0, scale = 0.0,
                      unidirectional = 0) {
  assert PastLength == none and Indirection == none, "past_sequence_length and cache_indirection are not supported"
  # Five axes hold several of the three, as [batch, positions, heads, which, size].
  if Q.ndim == 5 { Q, K, V = [flatten(Q[..., which, :], 2) for which in range(3)] }
  if K.ndim == 5 { K, V = [flatten(K[..., which, :], 2) for which in range(2)] }
  if Bias != none {
    size = Q.shape[-1]
    Q += Bias[:size]
    # Keys and values that have their heads come from a cache, and so have their bias already.
    if K.ndim == 3 { K, V = K + Bias[size:2 * size], V + Bias[2 * size:] }
  }
  q, k, v = [_with_heads(each, num_heads) for each in [Q, K, V]]
  if PastKey != none { k, v = _concatenated([PastKey, k], 2), _concatenated([PastValue, v], 2) }
  return _masked_attention(q, k, v, 0 if PastKey == none else PastKey.shape[2], Mask, ScoreBias, mask_filter_value, scale,
                           unidirectional != 0), k, v
}

# A cache of `length` positions: each row's first `starts` of `past`, then `fresh`, then zeros.
fn _appended(past, fresh, starts, length) {
  places, count = _numbers(length)[:, none] - starts, fresh.shape[2]
  cache = where(places < count, _gather(fresh, 2, clamp(places, 0, count - 1)), 0)
  if past == none { return cache }
  past = _fit(past, _resized(fresh.shape, 2, past.shape[2]))
  return where(places < 0, _padded(past, 2, 0, length - past.shape[2]), cache)
}

# With a cap on the scores, and a `sink` for each head that only adds to the softmax's denominator.
fn _capped_attention(q, k, v, bias, scale, softcap, sinks) {
  keys, values = [repeat_interleave(_wide(x), q.shape[1] // x.shape[1], 1) for x in [k, v]]
  scores = (_wide(q) @ keys.mT) * _or(scale, 1 / sqrt(q.shape[-1]))
  scores = Add(tanh(scores / softcap) * softcap if softcap > 0 else scores, bias)
  if sinks == none { return _as(softmax(scores) @ values, q) }
  shares = softmax(concat([scores, broadcast_to(_as(sinks, scores)[:, none, none], scores.shape[:3] + [1])], -1))
  return _as(_part(shares, -1, 0, k.shape[2]) @ values, q)
}

# Each row of the batch has `Ends` + 1 keys in all. The rows of a first prompt are padded at their ends.
fn GroupQueryAttention(Q, K = none, V = none, PastKey = none, PastValue = none, Ends = none, Total = none, Cosines = none,
                       Sines = none, Positions = none, ScoreBias = none, Sinks = none, num_heads, kv_num_heads, do_rotary = 0,
                       local_window_size = -1, rotary_interleaved = 0, scale = 0.0, smooth_softmax = 0, softcap = 0.0) {
  if K == none {
    size = Q.shape[-1] // (num_heads + 2 * kv_num_heads)
    Q, K, V = _parts(Q, -1, [num_heads * size, kv_num_heads * size, kv_num_heads * size])
  }
  q, k, v = _with_heads(Q, num_heads), _with_heads(K, kv_num_heads), _with_heads(V, kv_num_heads)
  batch, count, total = len(q), q.shape[2], _size(i64(Total))
  k, v = [_fit(x, [batch, kv_num_heads, count, q.shape[3]]) for x in [k, v]]
  totals = reshape(_reshape(i64(Ends), [batch]) + 1, batch, 1, 1, 1)
  starts = where(i64(total) == count, 0, totals - count)
  own = starts + _numbers(count)[:, none]
  if do_rotary != 0 {
    places = _or(Positions, own[:, 0, :, 0])
    q, k = [_rotated(x, Cosines, Sines, places, rotary_interleaved, none, 2 * Cosines.shape[1]) for x in [q, k]]
  }
  length = total if PastKey == none else maximum(total, PastKey.shape[2])
  k, v = _appended(PastKey, k, starts, length), _appended(PastValue, v, starts, length)
  keys = _numbers(length)
  visible = (keys <= own) & (keys < totals)
  if local_window_size >= 0 { visible = visible & (keys > own - local_window_size) }
  bias = tensor(where(visible, 0.0, -inf), q.dtype)
  if ScoreBias != none { bias = Add(bias, _padded(_fit(ScoreBias, ScoreBias.shape[:3] + [total]), -1, 0, length - total)) }
  scale, sinks = none if scale == 0 else scale, _or(Sinks, zeros(num_heads) if smooth_softmax > 0 else none)
  if softcap > 0 or sinks != none { return merge_heads(_capped_attention(q, k, v, bias, scale, softcap, sinks)), k, v }
  return merge_heads(_onnx_attention(q, k, v, bias, scale = scale, outputs = 1)[0]), k, v
}
