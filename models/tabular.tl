# Classifies the rows of a table. The checkpoint holds each column's mean and spread, and the names of the columns and
# classes, so predicting needs nothing else.
#   tape compile tabular.tl --set features=4 --set classes=3 -o table.tape
#   tape train table.tape -i iris.csv --columns x=1-4 --columns label=species --validation 0.2 \
#     --batch 16 --epochs 100 --best best.safetensors
#   tape run table.tape predict --weights best.safetensors -i new.csv -o predictions.csv

import nn
import optim

const features = 4
const classes = 3
const hidden = 64
const compute = f32                 # bf16 for mixed precision; the weights stay f32
const lr = 3e-3

dim rows <= 1_000_000_000

module Net {
  count = buffer(f64(0))
  centre = buffer(zeros(features, dtype = f64))
  squares = buffer(zeros(features, dtype = f64))      # the sum of squared distances from the centre
  fc1, fc2, fc3 = nn.Linear(features, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, classes)

  fn observe(x) {
    gap, total = mean(x, 0) - centre, count + rows
    squares += rows * (var(x, 0) + gap * gap * (count / total))
    centre += gap * (rows / total)
    count = total
  }

  fn layers(x) { return fc3(relu(fc2(relu(fc1(x))))) }

  fn forward(x) {
    spread = where(squares > 0, sqrt(squares / count), 1)
    return f32(autocast(compute, layers, f32((x - centre) / spread)))
  }
}

net = Net()
opt = optim.AdamW(net, lr)

# `tape train` shows each training row to this function once, before the first step.
export fn observe(x: f64[rows, features]) { net.observe(x) }

export fn train_step(x: f64[rows, features], label: i64[rows]) -> (loss: f32) {
  loss = cross_entropy(net(x), label)
  opt.step(grad(loss, net))
}

export fn evaluate(x: f64[rows, features], label: i64[rows]) -> (loss: f32, accuracy: f32) {
  logits = net(x)
  return cross_entropy(logits, label), mean(argmax(logits, 1) == label)
}

export fn predict(x: f64[rows, features]) -> (label: i64[rows], probabilities: f32[rows, classes]) {
  logits = net(x)
  # A row with a missing value has no class.
  return where(any(isnan(logits), 1), -1, argmax(logits, 1)), softmax(logits)
}
