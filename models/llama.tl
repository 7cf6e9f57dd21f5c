# Llama, Mistral, Qwen2, Qwen3 and Phi-3, with the constants and weights of transformers' models.
# The defaults are those of SmolLM2-135M.
#   tape compile llama.tl --weights FOLDER_OR_GGUF -o llama.tape

import nn
import generation
import rope
import transformer

const precision = f32
const vocab_size = 49152
const hidden_size = 576
const intermediate_size = 1536
const num_hidden_layers = 30
const num_attention_heads = 9
const model_type = none
assert model_type in [none, "llama", "mistral", "qwen2", "qwen3", "phi3"], "the config is for a " + model_type + " model"
# A config that leaves these four out means transformers' defaults.
const num_key_value_heads = 3 if model_type == none else num_attention_heads
const tie_word_embeddings = model_type == none
const rope_theta = 100000.0 if model_type == none else 10000.0
const rms_norm_eps = 1e-5 if model_type in [none, "phi3"] else 1e-6
const head_dim = 128 if model_type == "qwen3" else hidden_size // num_attention_heads
const max_position_embeddings = 8192
const attention_bias = false
const mlp_bias = false
const eos_token_id = none
const capacity = minimum(max_position_embeddings, 2048)     # the tokens that the cache holds

const hidden_act = "silu"
assert hidden_act == "silu", "hidden_act cannot be " + hidden_act

const rope_scaling = none           # transformers 4
const rope_parameters = none        # transformers 5
const original_max_position_embeddings = none
const partial_rotary_factor = 1.0
rotation, longest = rope.rotation(rope_scaling if rope_parameters == none else rope_parameters, head_dim, rope_theta, capacity,
                                  max_position_embeddings, original_max_position_embeddings, partial_rotary_factor)

const sliding_window = none
const use_sliding_window = false    # these three are Qwen's
const max_window_layers = 28
const layer_types = none

fn window_of(layer) {
  if not (model_type in ["qwen2", "qwen3"]) { return none if model_type == "llama" else sliding_window }
  slides = layer >= max_window_layers if layer_types == none else layer_types[layer] == "sliding_attention"
  return sliding_window if use_sliding_window and slides else none
}

dim batch <= 1024
dim 1 <= length <= longest

fn Linear(inputs, outputs, bias) { return nn.Linear(inputs, outputs, bias, precision) }
fn Norm(size = hidden_size) { return nn.RMSNorm(size, rms_norm_eps, precision) }

module Layer(layer) {
  window, fused = window_of(layer), model_type == "phi3"
  fn attend(attention, q, k, v) { return attention(layer, q, k, v) if window == none else attention(layer, q, k, v, window = window) }
  input_layernorm = Norm()
  self_attn = transformer.Attention(Linear, hidden_size, [num_attention_heads] + [num_key_value_heads] * 2, head_dim, rotation, attend,
                                    attention_bias or model_type == "qwen2", attention_bias and model_type != "qwen2",
                                    Norm if model_type == "qwen3" else none, fused)
  post_attention_layernorm, mlp = Norm(), transformer.GatedMlp(Linear, hidden_size, intermediate_size, silu, mlp_bias, fused)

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
