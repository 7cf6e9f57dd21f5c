# Optimizers, with PyTorch's formulas and defaults. `step` takes the list that grad(loss, model) gives.
# The learning rate is state, so a program or its host can change it between steps.

# Narrow parameters get f32 moments.
fn _moments(params) { return [state(_wide(zeros_like(p)), key = p) for p in params] }

fn _parameters(model) {
  params = parameters(model)
  assert len(params) > 0, "there are no parameters to optimize"
  return params
}

module SGD(model, lr = 1e-3, momentum = 0.0, weight_decay = 0.0, nesterov = false) {
  assert momentum > 0 or not nesterov, "Nesterov's method needs momentum"
  params = _parameters(model)
  lr = state(f32(lr))
  momentum_buffer = _moments(params) if momentum > 0 else [none] * len(params)

  fn step(gradients) {
    for p, g, velocity in zip(params, gradients, momentum_buffer) {
      if weight_decay != 0 { g = _wide(g) + weight_decay * p }
      if velocity != none {
        moved = momentum * velocity + g
        velocity.assign(moved)
        g = g + momentum * moved if nesterov else moved
      }
      p.assign(tensor(p - lr * g, p.dtype))
    }
  }
}

module Adam(model, lr = 1e-3, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.0, decoupled_weight_decay = false) {
  params = _parameters(model)
  lr = state(f32(lr))
  steps = state(0)
  exp_avg = _moments(params)
  exp_avg_sq = _moments(params)

  # 1 - beta ** steps, which would cancel in f32 for a beta near 1.
  fn _bias(beta) { return 1.0 if beta == 0 else -expm1(f32(steps) * log(beta)) }

  fn step(gradients) {
    steps += 1
    step_size = lr / _bias(betas[0])
    correction = rsqrt(_bias(betas[1]))
    for p, g, m, v in zip(params, gradients, exp_avg, exp_avg_sq) {
      g, old = _wide(g), _wide(p)
      if weight_decay != 0 {
        if decoupled_weight_decay { old *= 1 - lr * weight_decay } else { g += weight_decay * old }
      }
      first = betas[0] * m + (1 - betas[0]) * g
      second = betas[1] * v + (1 - betas[1]) * (g * g)
      m.assign(first)
      v.assign(second)
      p.assign(tensor(old - step_size * (first / (sqrt(second) * correction + eps)), p.dtype))
    }
  }
}

fn AdamW(model, lr = 1e-3, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.01) {
  return Adam(model, lr, betas, eps, weight_decay, decoupled_weight_decay = true)
}
