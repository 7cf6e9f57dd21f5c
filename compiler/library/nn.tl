# Layers and initialisers. Their tensors have PyTorch's names, shapes and first values.

# ------------------------------------------------------------------------------------- First values

fn _fans(shape) { return shape[1] * _product(shape[2:]), shape[0] * _product(shape[2:]) }

## Glorot's uniform first values, for a weight of this shape.
fn xavier_uniform(shape, gain = 1.0, dtype = f32) {
  fan_in, fan_out = _fans(shape)
  bound = gain * sqrt(6 / (fan_in + fan_out))
  return uniform(shape, -bound, bound, dtype)
}

## Glorot's normal first values.
fn xavier_normal(shape, gain = 1.0, dtype = f32) {
  fan_in, fan_out = _fans(shape)
  return normal(shape, 0.0, gain * sqrt(2 / (fan_in + fan_out)), dtype)
}

## He's uniform first values, scaled by the number of inputs.
fn kaiming_uniform(shape, gain = sqrt(2), dtype = f32) {
  bound = gain * sqrt(3 / _fans(shape)[0])
  return uniform(shape, -bound, bound, dtype)
}

## He's normal first values.
fn kaiming_normal(shape, gain = sqrt(2), dtype = f32) { return normal(shape, 0.0, gain / sqrt(_fans(shape)[0]), dtype) }

# ------------------------------------------------------------------------------------------- Layers

## Holds a `weight` and a `bias`, and calls `linear`.
module Linear(in_features, out_features, bias = true, dtype = f32) {
  bound = 1 / sqrt(in_features)
  weight = param(uniform([out_features, in_features], -bound, bound, dtype))
  bias = param(uniform([out_features], -bound, bound, dtype)) if bias else none
  fn forward(x) { return linear(x, weight, bias) }
}

## Holds a `weight` and a `bias`, and calls `layer_norm`.
module LayerNorm(normalized_shape, eps = 1e-5, bias = true, dtype = f32) {
  weight = param(ones(normalized_shape, dtype = dtype))
  bias = param(zeros(normalized_shape, dtype = dtype)) if bias else none
  fn forward(x) { return layer_norm(x, normalized_shape, weight, bias, eps) }
}

## Holds a `weight`, and calls `rms_norm`.
module RMSNorm(normalized_shape, eps = 1e-6, dtype = f32) {
  weight = param(ones(normalized_shape, dtype = dtype))
  fn forward(x) { return rms_norm(x, normalized_shape, weight, eps) }
}

## Calls `dropout`.
module Dropout(p = 0.5) {
  fn forward(x) { return dropout(x, p) }
}

## A table of vectors that integers select. The row `padding_idx` starts as zeros and is not trained.
module Embedding(num_embeddings, embedding_dim, padding_idx = none, std = 1.0, dtype = f32) {
  weight = param(normal([num_embeddings, embedding_dim], 0.0, std, dtype))
  if padding_idx != none {
    assert padding_idx >= -num_embeddings and padding_idx < num_embeddings, (
      "padding_idx " + padding_idx + " is not one of " + num_embeddings + " rows")
    _with_zero_row(weight, padding_idx % num_embeddings)
  }
  fn forward(x) { return embedding(x, weight, padding_idx) }
}

# ------------------------------------------------------------------------------------ Convolution

fn _drawn(shape, fan, dtype, name = "") { return param(uniform(shape, -1 / sqrt(fan), 1 / sqrt(fan), dtype), name = name) }

module _Convolution(shape, outputs, bias, dtype, apply) {
  weight = _drawn(shape, _fans(shape)[0], dtype)
  bias = _drawn([outputs], _fans(shape)[0], dtype) if bias else none
  fn forward(x) { return apply(x, weight, bias) }
}

## Holds a `weight` and a `bias`, and calls `conv1d`.
fn Conv1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, dtype = f32) {
  return _Convolution([out_channels, in_channels // groups, kernel_size], out_channels, bias, dtype,
                      fn(x, w, b) { return conv1d(x, w, b, stride, padding, dilation, groups) })
}

## Holds a `weight` and a `bias`, and calls `conv2d`.
fn Conv2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, dtype = f32) {
  return _Convolution([out_channels, in_channels // groups] + _pair(kernel_size), out_channels, bias, dtype,
                      fn(x, w, b) { return conv2d(x, w, b, stride, padding, dilation, groups) })
}

## Holds a `weight` and a `bias`, and calls `conv3d`.
fn Conv3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, dtype = f32) {
  return _Convolution([out_channels, in_channels // groups] + _each_axis(kernel_size, 3), out_channels, bias, dtype,
                      fn(x, w, b) { return conv3d(x, w, b, stride, padding, dilation, groups) })
}

## Holds a `weight` and a `bias`, and calls `conv_transpose1d`.
fn ConvTranspose1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true,
                   dilation = 1, dtype = f32) {
  return _Convolution([in_channels, out_channels // groups, kernel_size], out_channels, bias, dtype,
                      fn(x, w, b) { return conv_transpose1d(x, w, b, stride, padding, output_padding, groups, dilation) })
}

## Holds a `weight` and a `bias`, and calls `conv_transpose2d`.
fn ConvTranspose2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true,
                   dilation = 1, dtype = f32) {
  return _Convolution([in_channels, out_channels // groups] + _pair(kernel_size), out_channels, bias, dtype,
                      fn(x, w, b) { return conv_transpose2d(x, w, b, stride, padding, output_padding, groups, dilation) })
}

## Holds a `weight` and a `bias`, and calls `conv_transpose3d`.
fn ConvTranspose3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true,
                   dilation = 1, dtype = f32) {
  return _Convolution([in_channels, out_channels // groups] + _each_axis(kernel_size, 3), out_channels, bias, dtype,
                      fn(x, w, b) { return conv_transpose3d(x, w, b, stride, padding, output_padding, groups, dilation) })
}

## Holds a `weight`, a `bias` and the running statistics, and calls `batch_norm`. `BatchNorm1d`, `BatchNorm2d` and
## `BatchNorm3d` are other names for it.
module BatchNorm(num_features, eps = 1e-5, momentum = 0.1, affine = true, dtype = f32) {
  weight = param(ones(num_features, dtype = dtype)) if affine else none
  bias = param(zeros(num_features, dtype = dtype)) if affine else none
  running_mean = buffer(zeros(num_features))
  running_var = buffer(ones(num_features))
  fn forward(x) { return batch_norm(x, running_mean, running_var, weight, bias, is_training(), momentum, eps) }
}
BatchNorm1d, BatchNorm2d, BatchNorm3d = [BatchNorm] * 3

## Holds a `weight` and a `bias`, and calls `group_norm`.
module GroupNorm(num_groups, num_channels, eps = 1e-5, affine = true, dtype = f32) {
  weight = param(ones(num_channels, dtype = dtype)) if affine else none
  bias = param(zeros(num_channels, dtype = dtype)) if affine else none
  fn forward(x) { return group_norm(x, num_groups, weight, bias, eps) }
}

# -------------------------------------------------------------------------------------- Recurrent

module _Recurrent(cell, gates, states, input_size, hidden_size, num_layers, bias, batch_first, dropout_p, bidirectional, dtype) {
  directions = ["", "_reverse"] if bidirectional else [""]

  fn _tensors(layer, direction) {
    fn made(name, tail) { return _drawn([gates * hidden_size] + tail, hidden_size, dtype, name + "_l" + layer + direction) }
    inputs = input_size if layer == 0 else hidden_size * len(directions)
    weights = [made("weight_ih", [inputs]), made("weight_hh", [hidden_size])]
    return weights + ([made("bias_ih", []), made("bias_hh", [])] if bias else [none, none])
  }
  layers = [[_tensors(layer, direction) for direction in directions] for layer in range(num_layers)]

  fn _direction(x, tensors, start, reverse) {
    weight_ih, weight_hh, bias_ih, bias_hh = tensors
    from_inputs = linear(x, weight_ih, bias_ih)
    if start == none { start = [zeros(x.shape[1], hidden_size, dtype = from_inputs.dtype)] * states }
    return _sweeper(cell, from_inputs, weight_hh, bias_hh, start, reverse)
  }

  # Gives (outputs, last states), in PyTorch's shapes.
  fn forward(x, hx = none) {
    assert x.ndim == 3, "expected a batch of sequences, found " + x
    if batch_first { x = swapaxes(x, 0, 1) }
    ends = []
    for layer in layers {
      if len(ends) > 0 { x = dropout(x, dropout_p) }
      fn start_of(number) { return none if hx == none else [each[len(ends) + number] for each in _listed([hx])] }
      sweeps = [_direction(x, tensors, start_of(number), number == 1) for number, tensors in enumerate(layer)]
      results = [sweep() for sweep in sweeps]
      ends += [result[0] for result in results]
      x = concat([result[1] for result in results], -1)
    }
    last = [stack([end[which] for end in ends]) for which in range(states)]
    return swapaxes(x, 0, 1) if batch_first else x, last if states > 1 else last[0]
  }
}

## Elman's recurrent network. Called as `(x, hx = none)`, it gives `(outputs, h)` in PyTorch's shapes.
fn RNN(input_size, hidden_size, num_layers = 1, nonlinearity = "tanh", bias = true, batch_first = false, dropout = 0.0,
       bidirectional = false, dtype = f32) {
  assert nonlinearity in ["tanh", "relu"], "nonlinearity is \"tanh\" or \"relu\", not " + nonlinearity
  return _Recurrent(nonlinearity, 1, 1, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype)
}

## A gated recurrent unit, which is called as `RNN` is.
fn GRU(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0.0, bidirectional = false, dtype = f32) {
  return _Recurrent("gru", 3, 1, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype)
}

## A long short-term memory. Called as `(x, hx = none)`, it gives `(outputs, (h, c))`.
fn LSTM(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0.0, bidirectional = false, dtype = f32) {
  return _Recurrent("lstm", 4, 2, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype)
}

## An LSTM over `[time, batch, channels, height, width]`, whose gates are convolutions.
module ConvLSTM(in_channels, hidden_channels, kernel_size, bias = true, dtype = f32) {
  conv_ih = Conv2d(in_channels, 4 * hidden_channels, kernel_size, padding = "same", bias = bias, dtype = dtype)
  conv_hh = Conv2d(hidden_channels, 4 * hidden_channels, kernel_size, padding = "same", bias = false, dtype = dtype)

  fn forward(x, hx = none) {
    fn step(old, from_input) {
      i, f, g, o = chunk(from_input + conv_hh(old[0]), 4, 1)
      c = sigmoid(f) * old[1] + sigmoid(i) * tanh(g)
      h = sigmoid(o) * tanh(c)
      return (h, c), h
    }
    from_inputs = reshape(conv_ih(flatten(x, 0, 1)), _resized(x.shape, 2, 4 * hidden_channels))
    if hx == none { hx = [zeros(_resized(x.shape[1:], 1, hidden_channels), dtype = from_inputs.dtype)] * 2 }
    return reversed(scan(step, hx, from_inputs))
  }
}

# ----------------------------------------------------------------------------------- Transformers

# A linear layer whose bias starts at 0.
module _Projection(features, bias, dtype) {
  weight = _drawn([features, features], features, dtype)
  bias = param(zeros(features, dtype = dtype)) if bias else none
  fn forward(x) { return linear(x, weight, bias) }
}

## Attention with its projections, over `[batch, positions, features]`. As in PyTorch's module, true in a mask hides a
## key. It gives no attention weights.
module MultiheadAttention(embed_dim, num_heads, dropout = 0.0, bias = true, dtype = f32) {
  assert embed_dim % num_heads == 0, "" + embed_dim + " features do not form " + num_heads + " heads"
  in_proj_weight = param(xavier_uniform([3 * embed_dim, embed_dim], dtype = dtype))
  in_proj_bias = param(zeros(3 * embed_dim, dtype = dtype)) if bias else none
  out_proj = _Projection(embed_dim, bias, dtype)

  fn _additive(mask) { return mask if is_floating_point(mask) else where(mask, -inf, 0.0) }

  fn forward(query, key = none, value = none, key_padding_mask = none, attn_mask = none, is_causal = false) {
    if key == none {
      assert value == none, "a value needs a key"
      parts = chunk(linear(query, in_proj_weight, in_proj_bias), 3, -1)
    } else {
      biases = [none] * 3 if in_proj_bias == none else chunk(in_proj_bias, 3)
      parts = [linear(x, w, b) for x, w, b in zip([query, key, key if value == none else value], chunk(in_proj_weight, 3), biases)]
    }
    mask = none if attn_mask == none else _additive(attn_mask)
    if mask != none and mask.ndim == 3 and query.ndim == 3 and not (len(mask) in [1, num_heads]) {
      assert len(mask) == len(query) * num_heads, "the mask " + attn_mask + " must have a matrix for each head of each sequence"
      mask = reshape(mask, [len(query), num_heads] + mask.shape[1:])
    }
    if key_padding_mask != none { mask = _additive(key_padding_mask)[..., none, none, :] + (0 if mask == none else mask) }
    q, k, v = [split_heads(part, num_heads) for part in parts]
    return out_proj(merge_heads(scaled_dot_product_attention(q, k, v, mask, dropout if is_training() else 0.0, is_causal)))
  }
}

fn _residual(x, norm, block, norm_first, p) { return x + dropout(block(norm(x)), p) if norm_first else norm(x + dropout(block(x), p)) }
fn _feed_forward(first, activation, p, second) { return fn(x) { return second(dropout(activation(first(x)), p)) } }

## Self-attention and a feed-forward block, over `[batch, positions, features]`.
module TransformerEncoderLayer(d_model, nhead, dim_feedforward = 2048, dropout = 0.1, activation = relu, layer_norm_eps = 1e-5,
                               norm_first = false, dtype = f32) {
  self_attn = MultiheadAttention(d_model, nhead, dropout, dtype = dtype)
  linear1, linear2 = Linear(d_model, dim_feedforward, dtype = dtype), Linear(dim_feedforward, d_model, dtype = dtype)
  norm1, norm2 = [LayerNorm(d_model, layer_norm_eps, dtype = dtype) for each in range(2)]

  fn forward(src, src_mask = none, src_key_padding_mask = none, is_causal = false) {
    fn attend(x) { return self_attn(x, none, none, src_key_padding_mask, src_mask, is_causal) }
    x = _residual(src, norm1, attend, norm_first, dropout)
    return _residual(x, norm2, _feed_forward(linear1, activation, dropout, linear2), norm_first, dropout)
  }
}

## Self-attention, attention to a memory, and a feed-forward block.
module TransformerDecoderLayer(d_model, nhead, dim_feedforward = 2048, dropout = 0.1, activation = relu, layer_norm_eps = 1e-5,
                               norm_first = false, dtype = f32) {
  self_attn, multihead_attn = [MultiheadAttention(d_model, nhead, dropout, dtype = dtype) for each in range(2)]
  linear1, linear2 = Linear(d_model, dim_feedforward, dtype = dtype), Linear(dim_feedforward, d_model, dtype = dtype)
  norm1, norm2, norm3 = [LayerNorm(d_model, layer_norm_eps, dtype = dtype) for each in range(3)]

  fn forward(tgt, memory, tgt_mask = none, memory_mask = none, tgt_key_padding_mask = none, memory_key_padding_mask = none,
             tgt_is_causal = false) {
    fn attend(x) { return self_attn(x, none, none, tgt_key_padding_mask, tgt_mask, tgt_is_causal) }
    fn recall(x) { return multihead_attn(x, memory, memory, memory_key_padding_mask, memory_mask) }
    x = _residual(_residual(tgt, norm1, attend, norm_first, dropout), norm2, recall, norm_first, dropout)
    return _residual(x, norm3, _feed_forward(linear1, activation, dropout, linear2), norm_first, dropout)
  }
}

## Keys and values for causal attention, `[batch, heads, capacity, size]`, which are written in place. A call stores `k`
## and `v` from `position` on, and attends to them and to all that lies before. There is one position for the whole
## batch, or one for each sequence. `scale`, `window` and `softcap` are as in `scaled_dot_product_attention`.
module KVCache(batch, heads, capacity, size, dtype = f32) {
  keys, values = [state(zeros(batch, heads, capacity, size, dtype = dtype)) for each in range(2)]

  # Writes k and v at `places`, [batch or 1, 1, tokens, 1]. A place that comes twice must be given the same values.
  fn store(k, v, places) { keys, values = _scatter_distinct(keys, 2, places, k), _scatter_distinct(values, 2, places, v) }

  # Stores k and v from `position` on, and attends to them and to all that lies before. There is one position for the whole
  # batch, or one for each sequence.
  fn forward(q, k, v, position, scale = none, window = none, softcap = none) {
    assert k.shape == v.shape and k.ndim == 4 and k.shape == [batch, heads, k.shape[2], size], (
      "the keys " + k + " and values " + v + " do not suit the cache " + keys)
    start = tensor(position)
    assert not is_floating_point(start) and start.shape in [[], [1], [batch]], (
      "the position must be one integer, or one for each of " + batch + " sequences, not " + start)
    start = i64(start)
    places = reshape((start if start.size == 1 else start[:, none]) + arange(k.shape[2]), start.size, 1, k.shape[2], 1)
    # A run that overfills the cache reports this name.
    fn KVCache() { store(k, v, places) }
    KVCache()
    fn attend(k, v, length) { return scaled_dot_product_attention(q, k, v, none, 0.0, true, scale, true, length, window, softcap) }
    return attend(k, v, none) if not is_tensor(position) and position == 0 else attend(keys, values, start + k.shape[2])
  }
}

# ------------------------------------------------------------------------------------------- LoRA

module _ZeroLinear(in_features, out_features) {
  weight = param(zeros(out_features, in_features))
  fn forward(x) { return linear(x, weight) }
}

fn _features(path, layer, fan_in_fan_out) {
  if _member(layer, "in_features") != none and _member(layer, "out_features") != none {
    assert fan_in_fan_out != true, "fan_in_fan_out is for weights that are [inputs, outputs], and " + path + " is a Linear"
    return layer.in_features, layer.out_features
  }
  weight = _member(layer, "weight")
  assert is_tensor(weight) and weight.ndim == 2 and _member(layer, "num_embeddings") == none, "" + path + " is not a linear layer"
  assert fan_in_fan_out != none, (
    "" + path + " is not an nn.Linear, so set fan_in_fan_out: true if its weight is [inputs, outputs], and else false")
  return weight.shape if fan_in_fan_out else reversed(weight.shape)
}

fn _adapt(layer, features, r, scale, p) {
  base, drop, down, up = layer.forward, Dropout(p), Linear(features[0], r, false), _ZeroLinear(r, features[1])
  fn forward(x) {
    y = base(x)
    return tensor(y + up(down(drop(f32(x)))) * scale, y.dtype)
  }
  for name, field in [("lora_dropout", drop), ("lora_A", down), ("lora_B", up), ("forward", forward)] { _set_field(layer, name, field) }
}

## Freezes a model, and adds a low-rank adapter to each of its linear layers whose path ends in one of `target_modules`.
## The arguments are those of PEFT's `LoraConfig`. `prefix` is what PyTorch's names have in front of the model's own, such
## as "model.", and by default is what the base weights have.
fn add_lora(model, target_modules, r = 8, lora_alpha = 8, lora_dropout = 0.0, fan_in_fan_out = none, prefix = none) {
  targets = _listed([target_modules])
  assert r >= 1 and lora_alpha > 0 and targets != [], "LoRA needs a rank of 1 or more, a lora_alpha above 0, and a target"
  _record_lora(targets, r, lora_alpha, lora_dropout, fan_in_fan_out == true, prefix)
  freeze(model)
  for path, layer in _modules_named(model, targets) {
    _adapt(layer, _features(path, layer, fan_in_fan_out), r, lora_alpha / r, lora_dropout)
  }
}
