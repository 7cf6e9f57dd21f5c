# GPT-2, with the constants and weights of transformers' models. The defaults are those of openai-community/gpt2.
#   tape compile gpt2.tl --weights FOLDER -o gpt2.tape

import nn
import generation

const precision = f32
const vocab_size = 50257
const n_positions = 1024
const n_embd = 768
const n_layer = 12
const n_head = 12
const n_inner = 4 * n_embd
const layer_norm_epsilon = 1e-5
const initializer_range = 0.02
const activation_function = "gelu_new"
const embd_pdrop = 0.0
const attn_pdrop = 0.0
const resid_pdrop = 0.0
const eos_token_id = none
const capacity = n_positions        # the tokens that the cache holds

const model_type = "gpt2"
const scale_attn_weights = true
const scale_attn_by_inverse_layer_idx = false
const add_cross_attention = false
const tie_word_embeddings = true
assert model_type == "gpt2", "the config is for a " + model_type + " model"
assert activation_function in ["gelu_new", "gelu_pytorch_tanh", "gelu"], "activation_function cannot be " + activation_function
assert scale_attn_weights and not scale_attn_by_inverse_layer_idx, "attention can be scaled only by the size of a head"
assert not add_cross_attention, "add_cross_attention must be off"
assert capacity <= n_positions, "the capacity cannot be above n_positions"

dim batch <= 1024
dim 1 <= length <= n_positions

# A linear layer whose weight is [inputs, outputs].
module Conv1D(inputs, outputs, std = initializer_range) {
  weight = param(normal([inputs, outputs], 0.0, std, precision))
  bias = param(zeros(outputs, dtype = precision))
  fn forward(x) { return linear(x, weight.T, bias) }
}

fn Projection(inputs) { return Conv1D(inputs, n_embd, initializer_range / sqrt(2 * n_layer)) }
fn Norm() { return nn.LayerNorm(n_embd, layer_norm_epsilon, dtype = precision) }

module Attention(layer) {
  c_attn = Conv1D(n_embd, 3 * n_embd)
  c_proj = Projection(n_embd)
  fn forward(x, attention) {
    q, k, v = [split_heads(part, n_head) for part in chunk(c_attn(x), 3, -1)]
    return c_proj(merge_heads(attention(layer, q, k, v)))
  }
}

module Mlp {
  c_fc = Conv1D(n_embd, n_inner)
  c_proj = Projection(n_inner)
  fn forward(x) { return c_proj(gelu(c_fc(x), "none" if activation_function == "gelu" else "tanh")) }
}

module Block(layer) {
  ln_1, attn, ln_2, mlp = Norm(), Attention(layer), Norm(), Mlp()
  fn forward(x, attention) {
    x += dropout(attn(ln_1(x), attention), resid_pdrop)
    return x + dropout(mlp(ln_2(x)), resid_pdrop)
  }
}

module Gpt2 {
  wte = nn.Embedding(vocab_size, n_embd, std = initializer_range, dtype = precision)
  wpe = nn.Embedding(n_positions, n_embd, std = initializer_range, dtype = precision)
  h = [Block(layer) for layer in range(n_layer)]
  ln_f = Norm()
  lm_head = wte if tie_word_embeddings else nn.Linear(n_embd, vocab_size, false, precision)

  fn forward(tokens, positions, attention) {
    x = dropout(wte(tokens) + wpe(positions), embd_pdrop)
    for block in h { x = block(x, attention) }
    return ln_f(x)
  }
  fn head(x) { return linear(x, lm_head.weight) }
}

model = Gpt2()
decoder = generation.Decoder(model.forward, model.head, n_layer, n_head, capacity, n_embd // n_head, precision)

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
