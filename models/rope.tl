# Rotary positions, with the scalings that transformers' configs ask for. llama.tl and gemma.tl use it.

# The pair of features that turns this many times over the original context.
fn _pair_turning(turns, size, base, original) { return size * log(original / (turns * 2 * pi)) / (2 * log(base)) }

# `rope` is a config's rope_parameters or rope_scaling, or none. The other arguments serve where it lacks their keys.
# `capacity` is the longest sequence to be decoded, and `longest` the model's limit.
# This gives the function (x, positions), and the longest sequence that it serves.
fn rotation(rope, head_dim, theta, capacity, longest, original = none, partial = 1) {
  kind = get(rope, "rope_type", get(rope, "type", "default"))
  assert kind in ["default", "linear", "llama3", "yarn", "longrope", "factors"], "the rope_type cannot be " + kind
  original = get(rope, "original_max_position_embeddings", longest) if original == none else original
  base, factor = get(rope, "rope_theta", theta), get(rope, "factor", longest / original)
  share = get(rope, "partial_rotary_factor", partial)
  size = len([feature for feature in range(head_dim) if feature + 1 <= head_dim * share])
  frequencies, gain, limit = rotary_frequencies(size, base), 1, longest

  if kind == "linear" { frequencies /= factor }
  if kind == "factors" { frequencies /= tensor(rope.factors, f32) }     # how GGUF keeps the next kind
  if kind == "llama3" {
    # Pairs that turn slowly are stretched, those that turn fast are kept, and those between are blended.
    turns = frequencies * (original / (2 * pi))
    kept = clamp((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
    frequencies *= kept + (1 - kept) / factor
  }
  if kind == "yarn" {
    assert get(rope, "mscale_all_dim", 0) == 0 and get(rope, "truncate", true), "yarn cannot have mscale_all_dim or truncate"
    low = maximum(floor(_pair_turning(get(rope, "beta_fast", 32), size, base, original)), 0)
    high = minimum(ceil(_pair_turning(get(rope, "beta_slow", 1), size, base, original)), size - 1)
    stretched = clamp((arange(size // 2) - low) / maximum(high - low, 0.001), 0, 1)
    frequencies *= 1 - stretched + stretched / factor
    gain = get(rope, "attention_factor", 1 + 0.1 * log(maximum(factor, 1)))
  }
  if kind == "longrope" {
    # Cached keys cannot change their angles, so the capacity chooses the factors, and not a sequence's length.
    frequencies /= tensor(rope.long_factor if capacity > original else rope.short_factor, f32)
    gain = get(rope, "attention_factor", sqrt(1 + log(maximum(factor, 1)) / log(original)))
    limit = longest if capacity > original else original
  }

  fn rotate(x, positions) {
    turned = rotary(x if size == head_dim else x[..., :size], positions, frequencies)
    if gain != 1 { turned *= gain }
    return turned if size == head_dim else concat([turned, x[..., size:]], -1)
  }
  return rotate, limit
}
