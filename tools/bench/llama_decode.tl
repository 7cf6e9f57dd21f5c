# One greedy token at a position that is known only at run time, fed back on the device.

import "../../models/llama.tl" as llama

token = state(7)
at = state(192)

export fn step() -> (scores) {
  scores = llama.decoder.extend(token[none], at)
  token = argmax(scores)
}
