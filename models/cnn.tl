# A convolutional classifier for 28 x 28 images, such as Fashion-MNIST's. It has the functions of mlp.tl.

import nn
import optim

const channels = 16
const hidden = 128
const classes = 10
const compute = f32                 # bf16 for mixed precision; the weights stay f32
const lr = 2e-3
const total_steps = 1407            # the rate falls to 0 here: three epochs of 60,000 images at batch 128

dim batch <= 65536

module Stage(inputs, outputs) {
  conv = nn.Conv2d(inputs, outputs, 3, padding = 1, bias = false)
  norm = nn.BatchNorm2d(outputs)
  fn forward(x) { return max_pool2d(relu(norm(conv(x))), 2) }
}

module Net {
  stages = [Stage(1, channels), Stage(channels, 2 * channels)]
  fc1 = nn.Linear(2 * channels * 7 * 7, hidden)
  fc2 = nn.Linear(hidden, classes)

  fn forward(images) { return f32(autocast(compute, layers, images)) }

  fn layers(images) {
    x = f32(images)[:, none] / 255
    for stage in stages { x = stage(x) }
    return fc2(dropout(relu(fc1(flatten(x, 1))), 0.2))
  }
}

net = Net()
opt = optim.AdamW(net, lr, schedule = optim.cosine(total_steps, warmup_steps = 50))

export fn train_step(images: u8[batch, 28, 28], labels: u8[batch]) -> (loss: f32) {
  loss = cross_entropy(net(images), labels)
  opt.step(grad(loss, net))
}

export fn evaluate(images: u8[batch, 28, 28], labels: u8[batch]) -> (loss: f32, accuracy: f32) {
  logits = net(images)
  return cross_entropy(logits, labels), mean(argmax(logits, 1) == labels)
}

export fn predict(images: u8[batch, 28, 28]) -> (label: i64[batch], probabilities: f32[batch, classes]) {
  logits = net(images)
  return argmax(logits, 1), softmax(logits)
}
