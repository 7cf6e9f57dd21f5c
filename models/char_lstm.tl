# Predicts the next byte of a text. Each row of `text` is a run of bytes, and each byte but the first is a target.

import nn
import optim

const symbols = 256
const width = 64
const hidden = 256
const layers = 1
const compute = f32                 # bf16 for mixed precision; the weights stay f32
const lr = 3e-3
const generated_length = 256

dim batch <= 4096
dim 2 <= length <= 4096

module Net {
  embed = nn.Embedding(symbols, width)
  lstm = nn.LSTM(width, hidden, layers, batch_first = true)
  head = nn.Linear(hidden, symbols)

  fn forward(text, memory = none) {
    outputs, memory = autocast(compute, lstm, embed(text), memory)
    return f32(autocast(compute, head, outputs)), memory
  }
}

net = Net()
opt = optim.AdamW(net, lr)

fn loss_of(text) { return cross_entropy(net(text[:, :-1])[0], text[:, 1:], axis = -1) }

export fn train_step(text: u8[batch, length]) -> (loss: f32) {
  loss = loss_of(text)
  opt.step(optim.clip_grad_norm(grad(loss, net), 1.0))
}

export fn evaluate(text: u8[batch, length]) -> (loss: f32) { return loss_of(text) }

export fn generate(prompt: u8[length], temperature: f32) -> (generated: u8[generated_length]) {
  fn step(carry, unused) {
    symbol = sample(carry[0][:, -1:], temperature)
    return net(symbol, carry[1]), u8(symbol[0, 0])
  }
  logits, memory = net(prompt[none])
  return scan(step, (logits[:, -1:], memory), arange(generated_length), unroll = false)[1]
}
