# The parts that llama.tl and gemma.tl share, with the names that transformers gives their weights.

# `linear(inputs, outputs, has_bias)` and `norm(size)` make layers. `heads` counts the queries', the keys' and the values'.
# `attend(attention, q, k, v)` calls the decoder's attention with this layer's settings.
module Attention(linear, hidden_size, heads, head_dim, rotation, attend, bias, output_bias, norm = none, fused = false) {
  if fused {
    qkv_proj = linear(hidden_size, (heads[0] + heads[1] + heads[2]) * head_dim, bias)
  } else {
    q_proj, k_proj, v_proj = [linear(hidden_size, count * head_dim, bias) for count in heads]
  }
  o_proj = linear(heads[0] * head_dim, hidden_size, output_bias)
  q_norm, k_norm = [none if norm == none else norm(head_dim) for each in range(2)]

  fn forward(x, positions, attention) {
    parts = split(qkv_proj(x), [count * head_dim for count in heads], -1) if fused else none
    fn part(number) { return split_heads(parts[number] if fused else [q_proj, k_proj, v_proj][number](x), heads[number]) }
    fn turned(y, norm) { return rotation(y if norm == none else norm(y), positions) }
    return o_proj(merge_heads(attend(attention, turned(part(0), q_norm), turned(part(1), k_norm), part(2))))
  }
}

module GatedMlp(linear, hidden_size, intermediate_size, activation, bias = false, fused = false) {
  if fused {
    gate_up_proj = linear(hidden_size, 2 * intermediate_size, bias)
  } else {
    gate_proj, up_proj = [linear(hidden_size, intermediate_size, bias) for each in range(2)]
  }
  down_proj = linear(intermediate_size, hidden_size, bias)

  fn forward(x) {
    if not fused { return down_proj(activation(gate_proj(x)) * up_proj(x)) }
    gate, up = chunk(gate_up_proj(x), 2, -1)
    return down_proj(activation(gate) * up)
  }
}
