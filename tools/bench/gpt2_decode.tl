# One greedy token at a position that is known only at run time, fed back on the device.

import "../../models/gpt2.tl" as gpt2

token = state(7)
at = state(192)

export fn step() -> (scores) {
  scores = gpt2.decoder.extend(token[none], at)
  token = argmax(scores)
}
