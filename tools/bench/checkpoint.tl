# A training step of a 12-layer transformer, to measure what `checkpoint` saves and costs.

import nn
import optim

const recompute = true
const batch = 8
const length = 128
const width = 128

layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, activation = gelu, norm_first = true) for each in range(12)]
opt = optim.AdamW(layers)

export fn train_step(x: f32[batch, length, width]) -> (loss: f32) {
  for layer in layers { x = checkpoint(layer, x) if recompute else layer(x) }
  loss = mean(square(x))
  opt.step(grad(loss, layers))
}
