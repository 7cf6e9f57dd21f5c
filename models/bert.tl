# A BERT encoder, with the constants and weights of transformers' models. The defaults are those of all-MiniLM-L6-v2.
#   tape compile bert.tl --weights FOLDER -o bert.tape

import nn

const precision = f32
const vocab_size = 30522
const hidden_size = 384
const num_hidden_layers = 6
const num_attention_heads = 12
const intermediate_size = 1536
const max_position_embeddings = 512
const type_vocab_size = 2
const layer_norm_eps = 1e-12

const model_type = "bert"
const hidden_act = "gelu"
const position_embedding_type = "absolute"
const is_decoder = false
assert model_type == "bert", "the config is for a " + model_type + " model"
assert hidden_act in ["gelu", "gelu_new", "gelu_pytorch_tanh"], "hidden_act cannot be " + hidden_act
assert position_embedding_type == "absolute", "position_embedding_type cannot be " + position_embedding_type
assert not is_decoder, "is_decoder must be off"

# The folder of a sentence-transformers model sets these.
const pooling_mode = ["mean"]
const normalize = true
const include_prompt = true
const other_modules = []
assert include_prompt, "the pooling leaves out a prompt, which token ids do not mark"
assert len(other_modules) == 0, "modules.json has modules that this source lacks: " + other_modules

dim batch <= 65536
dim 1 <= length <= max_position_embeddings

fn Linear(inputs, outputs) { return nn.Linear(inputs, outputs, dtype = precision) }
fn Norm() { return nn.LayerNorm(hidden_size, layer_norm_eps, dtype = precision) }
fn Table(rows) { return nn.Embedding(rows, hidden_size, std = 0.02, dtype = precision) }

module Embeddings {
  word_embeddings = Table(vocab_size)
  position_embeddings = Table(max_position_embeddings)
  token_type_embeddings = Table(type_vocab_size)
  LayerNorm = Norm()
  fn forward(ids, types) { return LayerNorm(word_embeddings(ids) + token_type_embeddings(types) + position_embeddings.weight[:length]) }
}

module SelfAttention {
  query, key, value = [Linear(hidden_size, hidden_size) for each in range(3)]
  fn forward(x, mask) {
    q, k, v = [split_heads(projection(x), num_attention_heads) for projection in [query, key, value]]
    return merge_heads(scaled_dot_product_attention(q, k, v, mask))
  }
}

module Output(inputs) {
  dense, LayerNorm = Linear(inputs, hidden_size), Norm()
  fn forward(x, residual) { return LayerNorm(dense(x) + residual) }
}

module Attention {
  self, output = SelfAttention(), Output(hidden_size)
  fn forward(x, mask) { return output(self(x, mask), x) }
}

module Intermediate {
  dense = Linear(hidden_size, intermediate_size)
  fn forward(x) { return gelu(dense(x), "none" if hidden_act == "gelu" else "tanh") }
}

module Layer {
  attention, intermediate, output = Attention(), Intermediate(), Output(intermediate_size)
  fn forward(x, mask) {
    x = attention(x, mask)
    return output(intermediate(x), x)
  }
}

module Encoder { layer = [Layer() for each in range(num_hidden_layers)] }

module Bert {
  embeddings, encoder = Embeddings(), Encoder()
  fn forward(ids, types, mask) {
    x = embeddings(ids, types)
    for layer in encoder.layer { x = layer(x, mask) }
    return x
  }
}

model = Bert()

# `states` is [batch, length, hidden_size], and `kept` [batch, length] marks the tokens that are not padding.
fn pool(mode, states, kept) {
  if mode == "max" { return max(where(kept[..., none], states, -inf), 1) }
  place = arange(length)
  first, last = argmax(i32(kept), 1)[:, none], max(where(kept, place, 0), 1, true)
  if mode == "cls" { kept = place == first }
  if mode == "lasttoken" { kept = kept & (place == last) }
  weights = f32(where(kept, place - first + 1 if mode == "weightedmean" else 1, 0))
  total = sum(where(kept[..., none], states * weights[..., none], 0), 1)
  count = maximum(sum(weights, 1, true), 1e-9)
  assert mode in ["cls", "lasttoken", "mean", "mean_sqrt_len_tokens", "weightedmean"], "pooling_mode cannot be " + mode
  return total / (sqrt(count) if mode == "mean_sqrt_len_tokens" else count)
}

# `embedding` is what sentence-transformers gives.
export fn encode(input_ids: i64[batch, length], attention_mask: i64[batch, length],
                 token_type_ids: i64[batch, length]) -> (last_hidden_state, embedding) {
  kept = attention_mask != 0
  last_hidden_state = model(input_ids, token_type_ids, kept[:, none, none])
  embedding = concat([pool(mode, f32(last_hidden_state), kept) for mode in pooling_mode], -1)
  if normalize { embedding /= maximum(sqrt(sum(embedding * embedding, -1, true)), 1e-12) }
}

# For rows of one segment that have no padding.
export fn encode_unpadded(input_ids: i64[batch, length]) -> (last_hidden_state) { return model(input_ids, 0, none) }
