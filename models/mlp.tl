# A 784-256-128-10 classifier for 28 x 28 images, such as Fashion-MNIST's.

import nn
import optim

const hidden = 256
const bottleneck = 128
const classes = 10
const dropout_rate = 0.0
const compute = f32                 # bf16 for mixed precision; the weights stay f32
const lr = 1e-3

dim batch <= 65536

module Net {
  fc1 = nn.Linear(784, hidden)
  fc2 = nn.Linear(hidden, bottleneck)
  fc3 = nn.Linear(bottleneck, classes)

  fn forward(images) { return f32(autocast(compute, layers, images)) }

  fn layers(images) {
    x = f32(images).reshape(batch, 784) / 255
    x = dropout(relu(fc1(x)), dropout_rate)
    return fc3(relu(fc2(x)))
  }
}

net = Net()
opt = optim.AdamW(net, lr = lr)

export fn train_step(images: u8[batch, 28, 28], labels: u8[batch]) -> (loss: f32) {
  loss = cross_entropy(net(images), labels)
  opt.step(grad(loss, net))
}

export fn evaluate(images: u8[batch, 28, 28], labels: u8[batch]) -> (loss: f32, accuracy: f32) {
  logits = net(images)
  loss = cross_entropy(logits, labels)
  accuracy = mean(argmax(logits, axis = 1) == labels)
}

export fn predict(images: u8[batch, 28, 28]) -> (label: i64[batch], probabilities: f32[batch, classes]) {
  logits = net(images)
  label = argmax(logits, axis = 1)
  probabilities = softmax(logits)
}
