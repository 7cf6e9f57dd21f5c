# Llama, with the constants and weights of transformers' models. The defaults are those of SmolLM2-135M.
#   tape compile llama.tl --weights FOLDER -o llama.tape

import nn
import generation

const precision = f32
const vocab_size = 49152
const hidden_size = 576
const intermediate_size = 1536
const num_hidden_layers = 30
const num_attention_heads = 9
const model_type = none
# A config that leaves these three out means transformers' defaults.
const num_key_value_heads = 3 if model_type == none else num_attention_heads
const tie_word_embeddings = model_type == none
const rope_theta = 100000.0 if model_type == none else 10000.0
const head_dim = hidden_size // num_attention_heads
const max_position_embeddings = 8192
const rms_norm_eps = 1e-5
const attention_bias = false
const mlp_bias = false
const eos_token_id = none
const capacity = minimum(max_position_embeddings, 2048)     # the tokens that the cache holds

const hidden_act = "silu"
const rope_scaling = none           # transformers 4
const rope_parameters = none        # transformers 5
rope = rope_scaling if rope_parameters == none else rope_parameters
rope_type = get(rope, "rope_type", get(rope, "type", "default"))
assert model_type in [none, "llama"], "the config is for a " + model_type + " model"
assert hidden_act == "silu", "hidden_act cannot be " + hidden_act
assert rope_type in ["default", "linear", "llama3"], "the rope_type cannot be " + rope_type
assert get(rope, "partial_rotary_factor", 1) == 1, "partial_rotary_factor must be 1"

dim batch <= 1024
dim 1 <= length <= max_position_embeddings

frequencies = rotary_frequencies(head_dim, get(rope, "rope_theta", rope_theta))
if rope_type == "linear" { frequencies /= rope.factor }
if rope_type == "llama3" {
  # Pairs that turn slowly are stretched, those that turn fast are kept, and those between are blended.
  turns = frequencies * (rope.original_max_position_embeddings / (2 * pi))
  kept = clamp((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
  frequencies *= kept + (1 - kept) / rope.factor
}

fn Linear(inputs, outputs, bias) { return nn.Linear(inputs, outputs, bias, precision) }
fn Norm() { return nn.RMSNorm(hidden_size, rms_norm_eps, precision) }

module Attention(layer) {
  q_proj = Linear(hidden_size, num_attention_heads * head_dim, attention_bias)
  k_proj = Linear(hidden_size, num_key_value_heads * head_dim, attention_bias)
  v_proj = Linear(hidden_size, num_key_value_heads * head_dim, attention_bias)
  o_proj = Linear(num_attention_heads * head_dim, hidden_size, attention_bias)

  fn forward(x, positions, attention) {
    q = rotary(split_heads(q_proj(x), num_attention_heads), positions, frequencies)
    k = rotary(split_heads(k_proj(x), num_key_value_heads), positions, frequencies)
    return o_proj(merge_heads(attention(layer, q, k, split_heads(v_proj(x), num_key_value_heads))))
  }
}

module Mlp {
  gate_proj = Linear(hidden_size, intermediate_size, mlp_bias)
  up_proj = Linear(hidden_size, intermediate_size, mlp_bias)
  down_proj = Linear(intermediate_size, hidden_size, mlp_bias)
  fn forward(x) { return down_proj(silu(gate_proj(x)) * up_proj(x)) }
}

module Layer(layer) {
  input_layernorm, self_attn, post_attention_layernorm, mlp = Norm(), Attention(layer), Norm(), Mlp()
  fn forward(x, positions, attention) {
    x += self_attn(input_layernorm(x), positions, attention)
    return x + mlp(post_attention_layernorm(x))
  }
}

module Llama {
  embed_tokens = nn.Embedding(vocab_size, hidden_size, std = 0.02, dtype = precision)
  layers = [Layer(layer) for layer in range(num_hidden_layers)]
  norm = Norm()
  lm_head = embed_tokens if tie_word_embeddings else Linear(hidden_size, vocab_size, false)

  fn forward(tokens, positions, attention) {
    x = embed_tokens(tokens)
    for layer in layers { x = layer(x, positions, attention) }
    return norm(x)
  }
  fn head(x) { return linear(x, lm_head.weight) }
}

model = Llama()
decoder = generation.Decoder(model.forward, model.head, num_hidden_layers, num_key_value_heads, capacity, head_dim, precision)

export fn logits(tokens: i64[batch, length]) -> (logits) { return decoder.logits(tokens) }

# `prefill` starts a sequence, and `decode` adds one token to it. Each gives the next token's logits, and the likeliest.
export fn prefill(prompt: i64[length]) -> (scores, next) {
  scores = decoder.extend(prompt, 0)
  next = argmax(scores)
}

export fn decode(token: i64) -> (scores, next) {
  scores = decoder.extend(token[none], decoder.position)
  next = argmax(scores)
}

export fn generate(prompt: i64[length], count: i64, temperature: f32, top_k: i64) -> (generated, made) {
  return decoder.generate(prompt, count, temperature, top_k, generation.token_list(eos_token_id))
}
