# One LSTM layer over 64 steps, with a class at each.

import nn
import optim

lstm = nn.LSTM(64, 256)
head = nn.Linear(256, 64)
opt = optim.AdamW([lstm, head], 1e-4)

export fn train_step(x: f32[64, 32, 64], labels: i64[64, 32]) -> (loss: f32) {
  loss = cross_entropy(head(lstm(x)[0]), labels, axis = -1)
  opt.step(grad(loss, [lstm, head]))
}
