# Gemma 2 and the language model of Gemma 3, with the constants and weights of transformers' models.
#   tape compile gemma.tl --weights FOLDER_OR_GGUF -o gemma.tape

import nn
import generation
import rope
import transformer

const precision = f32
const model_type = "gemma3_text"
assert model_type in ["gemma2", "gemma3_text", "gemma3"], "the config is for a " + model_type + " model"
# A Gemma 3 that also sees images has its constants under this key. The defaults are transformers'.
const text_config = none
const vocab_size = get(text_config, "vocab_size", 262208)
const hidden_size = get(text_config, "hidden_size", 2304)
const intermediate_size = get(text_config, "intermediate_size", 9216)
const num_hidden_layers = get(text_config, "num_hidden_layers", 26)
const num_attention_heads = get(text_config, "num_attention_heads", 8)
const num_key_value_heads = get(text_config, "num_key_value_heads", 4)
const head_dim = get(text_config, "head_dim", 256)
const max_position_embeddings = get(text_config, "max_position_embeddings", 131072)
const rms_norm_eps = get(text_config, "rms_norm_eps", 1e-6)
const attention_bias = get(text_config, "attention_bias", false)
const query_pre_attn_scalar = 1.0 * get(text_config, "query_pre_attn_scalar", 256)
const attn_logit_softcapping = none         # only Gemma 2 applies this one
const final_logit_softcapping = none
const tie_word_embeddings = true
const eos_token_id = none
const capacity = minimum(max_position_embeddings, 2048)     # the tokens that the cache holds

const hidden_activation = get(text_config, "hidden_activation", "gelu_pytorch_tanh")
const use_bidirectional_attention = get(text_config, "use_bidirectional_attention", false)
assert hidden_activation == "gelu_pytorch_tanh", "hidden_activation cannot be " + hidden_activation
assert not use_bidirectional_attention, "use_bidirectional_attention cannot be true"

const sliding_window = get(text_config, "sliding_window", 4096)
const sliding_window_pattern = get(text_config, "sliding_window_pattern", 2 if model_type == "gemma2" else 6)
const layer_types = get(text_config, "layer_types")

const rope_theta = 1.0 * get(text_config, "rope_theta", 10000 if model_type == "gemma2" else 1000000)
const rope_local_base_freq = 1.0 * get(text_config, "rope_local_base_freq", 10000)
const rope_scaling = get(text_config, "rope_scaling")           # transformers 4
const rope_parameters = get(text_config, "rope_parameters")     # transformers 5
fn rotation(settings, theta) { return rope.rotation(settings, head_dim, theta, capacity, max_position_embeddings) }
far, longest = rotation(get(rope_parameters, "full_attention", rope_scaling if rope_parameters == none else rope_parameters), rope_theta)
near = far if model_type == "gemma2" else rotation(get(rope_parameters, "sliding_attention"), rope_local_base_freq)[0]

dim batch <= 1024
dim 1 <= length <= longest

fn Linear(inputs, outputs, bias) { return nn.Linear(inputs, outputs, bias, precision) }
fn capped(x, cap) { return x if cap == none else tanh(x / cap) * cap }

module Layer(layer) {
  slides = (layer + 1) % sliding_window_pattern != 0 if layer_types == none else layer_types[layer] == "sliding_attention"
  fn attend(attention, q, k, v) {
    return attention(layer, q, k, v, scale = 1 / sqrt(query_pre_attn_scalar), window = sliding_window if slides else none,
                     softcap = attn_logit_softcapping if model_type == "gemma2" else none)
  }
  self_attn = transformer.Attention(Linear, hidden_size, [num_attention_heads] + [num_key_value_heads] * 2, head_dim,
                                    near if slides else far, attend, attention_bias, attention_bias, none if model_type == "gemma2" else Norm)
  mlp = transformer.GatedMlp(Linear, hidden_size, intermediate_size, fn(x) { return gelu(x, approximate = "tanh") })
  input_layernorm, post_attention_layernorm, pre_feedforward_layernorm, post_feedforward_layernorm = [Norm() for each in range(4)]

  fn forward(x, positions, attention) {
    x += post_attention_layernorm(self_attn(input_layernorm(x), positions, attention))
    return x + post_feedforward_layernorm(mlp(pre_feedforward_layernorm(x)))
  }
}

module Norm(size = hidden_size) {
  weight = param(zeros(size, dtype = precision))
  fn forward(x) { return rms_norm(x, size, 1 + f32(weight), rms_norm_eps) }
}

module Gemma {
  embed_tokens = nn.Embedding(vocab_size, hidden_size, std = 0.02, dtype = precision)
  layers = [Layer(layer) for layer in range(num_hidden_layers)]
  norm = Norm()
  lm_head = embed_tokens if tie_word_embeddings else Linear(hidden_size, vocab_size, false)

  fn forward(tokens, positions, attention) {
    x = embed_tokens(tokens) * sqrt(hidden_size)
    for layer in layers { x = layer(x, positions, attention) }
    return norm(x)
  }
  fn head(x) { return capped(linear(x, lm_head.weight), final_logit_softcapping) }
}

model = Gemma()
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
