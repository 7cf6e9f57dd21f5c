# Attention and rotary embeddings.

# The tensors are [batch, heads, positions, size], or lack the heads. A query whose bias hides every key gives `unseen`.
# The pattern matcher calls this too.
fn _attention(queries, keys, values, scale, bias, unseen, causal = false) {
  fn with_heads(x) { return x[:, none] if queries.ndim == 3 else _four_axes(x) }
  q, k, v = [swapaxes(with_heads(_autocast(x)), 1, 2) for x in [queries, keys, values]]
  open = none
  if bias != none {
    bias = with_heads(bias)
    open = any(bias != -inf, -1, true)
    bias = where(open, bias, 0)
  }
  y = swapaxes(_attend(q, k, v, scale, causal, bias, none), 1, 2)
  return reshape(y if open == none else where(open, y, unseen), queries.shape[:-1] + [v.shape[-1]])
}

# What is added to the scores, or none. A mask that is too short hides the keys past its end.
fn _attention_bias(mask, queries, keys, first_query, lengths, dtype) {
  bias = none
  if mask != none {
    bias = tensor(where(mask, 0.0, -inf) if mask.dtype == bool else mask, dtype)
    if bias.shape[-1] != 1 or _is_fixed(keys) { bias = _padded(bias, -1, 0, keys - bias.shape[-1], -inf) }
  }
  if first_query != none { bias = Where(_numbers(keys) <= _numbers(queries)[:, none] + first_query, _or(bias, zeros(1, dtype = dtype)), tensor(-inf, dtype)) }
  if lengths != none { bias = Where(_numbers(keys) < lengths[:, none, none, none], _or(bias, zeros(1, dtype = dtype)), tensor(-inf, dtype)) }
  return bias
}

fn _with_heads(x, heads) {
  if x.ndim == 4 { return x }
  assert x.ndim == 3 and heads != none, "" + x + " needs four axes, or three and a number of heads"
  return swapaxes(_reshape(x, x.shape[:2] + [heads, -1]), 1, 2)
}

fn Attention(Q, K, V, Mask = none, PastKey = none, PastValue = none, Lengths = none, is_causal = 0, kv_num_heads = none,
             q_num_heads = none, qk_matmul_output_mode = 0, scale = none, softcap = 0.0, softmax_precision = none, outputs) {
  _one_of(qk_matmul_output_mode, [0, 1, 2, 3], "qk_matmul_output_mode")
  q, k, v = _with_heads(Q, q_num_heads), _with_heads(K, kv_num_heads), _with_heads(V, kv_num_heads)
  if PastKey != none { k, v = _concatenated([PastKey, k], 2), _concatenated([PastValue, v], 2) }
  batch, heads, queries, size = q.shape[:3] + [_equated(q.shape[3], k.shape[3])]
  q = _fit(q, [batch, heads, queries, size])
  k = _fit(k, [batch] + k.shape[1:3] + [size])
  v = _fit(v, k.shape[:3] + v.shape[3:])
  assert _is_fixed(size) or scale != none, "with no scale, the size " + size + " of a head must be fixed with --set"
  scale = _or(scale, 1 / sqrt(size))
  plain = outputs < 4 and softcap <= 0 and softmax_precision != 11
  by_flag = plain and is_causal != 0 and Mask == none and Lengths == none and PastKey == none and queries == k.shape[2]
  first_query = none if is_causal == 0 or by_flag else 0 if PastKey == none else PastKey.shape[2]
  bias = _attention_bias(Mask, queries, k.shape[2], first_query, Lengths, q.dtype)
  if bias != none { bias = _aligned([bias, full([batch, heads, queries, k.shape[2]], false)])[0] }
  if plain {
    y, stages = _attention(q, k, v, scale, bias, 0, by_flag), [q] * 4
  } else {
    keys, values = [repeat_interleave(_wide(x), heads // x.shape[1], 1) for x in [k, v]]
    scores = _wide(_wide(q) @ keys.mT) * scale
    masked = scores if bias == none else scores + bias
    # A hidden key stays hidden.
    capped = where(masked == -inf, masked, tanh(masked / softcap) * softcap) if softcap > 0 else masked
    open = any(capped != -inf, -1, true)
    shares = _as(where(open, softmax(where(open, _stashed(capped, softmax_precision), 0)), 0), scores)
    y, stages = _as(shares @ values, q), [scores, masked, capped, shares]
  }
  return y if Q.ndim == 4 else merge_heads(y), k, v, _as(stages[qk_matmul_output_mode], q)
}

fn RotaryEmbedding(X, Cosines, Sines, Positions = none, interleaved = 0, num_heads = none, rotary_embedding_dim = 0) {
  x = _wide(_with_heads(X, num_heads))
  size = x.shape[-1] if rotary_embedding_dim == 0 else rotary_embedding_dim
  cosines, sines = [(table if Positions == none else index_select(table, 0, Positions))[:, none] for table in [Cosines, Sines]]
  first, second = (x[..., 0:size:2], x[..., 1:size:2]) if interleaved != 0 else (x[..., :size // 2], x[..., size // 2:size])
  pairs = stack([Mul(first, cosines) - Mul(second, sines), Mul(first, sines) + Mul(second, cosines)], -1 if interleaved != 0 else -2)
  y = _as(_concatenated([flatten(pairs, -2), x[..., size:]], -1) if size != x.shape[-1] else flatten(pairs, -2), X)
  return y if X.ndim == 4 else merge_heads(y)
}

_onnx_attention, _rotated = Attention, RotaryEmbedding
