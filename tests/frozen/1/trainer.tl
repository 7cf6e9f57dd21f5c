import nn
import optim

dim n <= 8

net = nn.Linear(2, 2)
opt = optim.AdamW(net, lr = 0.1)

export fn train_step(x: f32[n, 2], labels: i32[n]) -> (loss: f32) {
  loss = cross_entropy(dropout(net(x), 0.25), labels)
  opt.step(grad(loss, net))
}

export fn predict(x: f32[n, 2]) -> (y) { y = net(x) }
