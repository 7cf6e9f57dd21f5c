# Decoding for a causal language model, one sequence at a time. gpt2.tl, llama.tl and gemma.tl use it.

import nn

# The memory of the KV cache. With none, it holds one sequence of the model's `capacity`. serve.tl divides it into pages.
const cache_mib = none

# `forward(tokens, positions, attention)` gives hidden states, and `head` turns those into logits. The model calls
# `attention(layer, q, k, v)` in each layer, perhaps with a `scale`, a `window` or a `softcap`.
module Decoder(forward, head, layers, heads, capacity, size, dtype) {
  token_bytes = 2 * layers * heads * size * (2 if dtype in [f16, bf16] else 8 if dtype == f64 else 4)
  slots = capacity if cache_mib == none else int(cache_mib * 2 ** 20) // token_bytes
  capacity = minimum(capacity, slots)
  caches = [nn.KVCache(1, heads, slots, size, dtype) for layer in range(layers)]
  position = state(0)

  # The logits for every token, with no cache.
  fn logits(tokens, dropout_p = 0.0) {
    fn attention(layer, q, k, v, scale = none, window = none, softcap = none) {
      return scaled_dot_product_attention(q, k, v, none, dropout_p, true, scale, window = window, softcap = softcap)
    }
    return head(forward(tokens, arange(tokens.shape[1]), attention))
  }

  # Puts `tokens` in the cache from `start` on, and gives the logits for the token after them.
  fn extend(tokens, start) {
    fn attention(layer, q, k, v, scale = none, window = none, softcap = none) {
      return caches[layer](q, k, v, start, scale, window, softcap)
    }
    position = start + len(tokens)
    return head(forward(tokens[none], start + arange(len(tokens)), attention)[0, -1])
  }

  # Gives `count` new tokens, or fewer if one of `stops` comes or the cache fills, and how many there are.
  fn generate(prompt, count, temperature, top_k, stops) {
    token = sample(extend(prompt, 0), temperature, top_k)
    tokens, made = zeros(capacity, dtype = i64), 0
    going = count > 0
    while going {
      tokens[made] = token
      made += 1
      going = (made < count) & (position < capacity)
      for stop in stops { going = going & (token != stop) }
      if going { token = sample(extend(token[none], position), temperature, top_k) }
    }
    return tokens, made
  }
}

fn token_list(ids) { return [] if ids == none else ids if is_list(ids) else [ids] }
