# Learns to predict one column of a table from the others: a class, or with --set classes=0 an amount. Cells may be
# missing, and features may be text. `tape train` counts the features and the classes, and the checkpoint holds those
# counts, the columns' names and each column's mean and spread, so predicting needs nothing else.
#   tape train tabular.tl -i wine.csv --columns label=target --validation 0.2 --batch 16 --epochs 100 --best best.safetensors
#   tape run tabular.tl predict --weights best.safetensors -i new.csv -o predictions.csv

import nn
import optim

const features = 4
const classes = 3
const hidden = 64
const compute = f32                 # bf16 for mixed precision; the weights stay f32
const lr = 3e-3

dim rows <= 1_000_000_000

# Each column's mean and spread, over the values that are not missing.
module Scale(columns) {
  count = buffer(zeros(columns, dtype = f64))
  centre = buffer(zeros(columns, dtype = f64))
  squares = buffer(zeros(columns, dtype = f64))       # the sum of squared distances from the centre

  fn observe(x) {
    known = ~isnan(x)
    added = sum(known, 0)
    own = sum(where(known, x, 0), 0) / maximum(added, 1)
    gap, share = own - centre, added / maximum(count + added, 1)
    squares += sum(where(known, square(x - own), 0), 0) + gap * gap * count * share
    centre += gap * share
    count += added
  }

  # What rounding leaves of a constant column's spread does not count.
  fn spread() {
    deviation = sqrt(squares / maximum(count, 1))
    return where(deviation > 1e-12 * abs(centre), deviation, 1)
  }

  # A missing value becomes the mean.
  fn forward(x) { return f32(where(isnan(x) | (count == 0), 0, (x - centre) / spread())) }
  fn undone(y) { return y * spread() + centre }
}

module Net {
  inputs = Scale(features)
  amounts = Scale(1) if classes == 0 else none
  fc1, fc2, fc3 = nn.Linear(features, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, max(classes, 1))

  fn layers(x) { return fc3(relu(fc2(relu(fc1(x))))) }
  fn forward(x) { return f32(autocast(compute, layers, inputs(x))) }
}

net = Net()
opt = optim.AdamW(net, lr)

label_type = i64 if classes > 0 else f64

# The mean over the rows that have a label. A batch may have none.
fn labelled_mean(values, label) {
  known = label != -100 if classes > 0 else ~isnan(label)
  return where(any(known), masked_mean(values, known), 0)
}

# For an amount, it is the squared error in units of the labels' variance.
fn loss_of(y, label) {
  return labelled_mean(cross_entropy(y, label, "none") if classes > 0 else square(y[:, 0] - net.amounts(label)), label)
}

# `tape train` shows each training row to this function once, before the first step.
export fn observe(x: f64[rows, features], label: label_type[rows]) {
  net.inputs.observe(x)
  if classes == 0 { net.amounts.observe(label[:, none]) }
}

export fn train_step(x: f64[rows, features], label: label_type[rows]) -> (loss: f32) {
  loss = loss_of(net(x), label)
  opt.step(grad(loss, net))
}

if classes > 0 {
  export fn evaluate(x: f64[rows, features], label: i64[rows]) -> (loss: f32, accuracy: f32) {
    logits = net(x)
    return loss_of(logits, label), labelled_mean(argmax(logits, 1) == label, label)
  }

  export fn predict(x: f64[rows, features]) -> (label: i64[rows], probabilities: f32[rows, classes]) {
    logits = net(x)
    # A row with an infinite value has no class.
    return where(all(isfinite(logits), 1), argmax(logits, 1), -1), softmax(logits)
  }
} else {
  export fn evaluate(x: f64[rows, features], label: f64[rows]) -> (loss: f32, absolute_error: f64) {
    y = net(x)
    return loss_of(y, label), labelled_mean(abs(net.amounts.undone(y[:, 0]) - label), label)
  }

  export fn predict(x: f64[rows, features]) -> (label: f64[rows]) { label = net.amounts.undone(net(x)[:, 0]) }
}
