# Optimizers, with PyTorch's formulas and defaults. `step` takes the list that grad(loss, model) gives.
# The learning rate is state, so a program or its host can change it between steps. A `schedule` is a function
# from the number of steps taken so far to a factor for it. Across ranks, steps, norms and clipping all take each
# gradient's mean over the global batch, which is worked out once.

# --------------------------------------------------------------------------------------- Optimizers

# Narrow parameters get f32 moments.
fn _moments(params, wanted = true) { return [state(_wide(zeros_like(p)), key = p) if wanted else none for p in params] }

fn _parameters(model) {
  params = parameters(model)
  assert len(params) > 0, "there are no parameters to optimize"
  return params
}

fn _scheduled(lr, schedule, steps) { return lr if schedule == none else lr * schedule(steps) }

fn _rate(lr, schedule, steps) {
  steps.assign(steps + 1)
  return _scheduled(lr, schedule, steps)
}

## Some of a model's parameters, with a learning rate or a weight decay of their own, for an optimizer's `groups`. The
## rate keeps its ratio to the optimizer's `lr`, under a schedule and when that is changed.
module Group(model, lr = none, weight_decay = none) {
  _check_settings(["lr", "weight_decay"], [0 if each == none else each for each in [lr, weight_decay]])
  params = _parameters(model)
}

# For each parameter, the factor for its rate, and its weight decay.
fn _by_group(params, groups, lr, weight_decay) {
  for group in groups {
    for p in group.params { assert p in params, "a group has the parameter " + p + ", which the optimizer lacks" }
    assert group.lr == none or is_tensor(lr) or lr > 0, "a group's rate is kept as a ratio to lr, which must be above 0"
  }
  fn settings_of(p) {
    own = [group for group in groups if p in group.params]
    assert len(own) < 2, "the parameter " + p + " is in " + len(own) + " groups"
    if own == [] { return 1, weight_decay }
    return 1 if own[0].lr == none else own[0].lr / lr, weight_decay if own[0].weight_decay == none else own[0].weight_decay
  }
  return [settings_of(p) for p in params]
}

fn _decayed(g, p, weight_decay) {
  assert g.shape == p.shape, "the gradient " + g + " is not one of the parameter " + p
  return _wide(g) if weight_decay == 0 else _wide(g) + weight_decay * p
}

# A setting that is a tensor is known only to a run.
fn _check_settings(names, values, below = inf) {
  for name, value in zip(names, values) {
    assert is_tensor(value) or (value >= 0 and value < below), (
      name + " must be at least 0" + ("" if below == inf else " and below " + below) + ", not " + value)
  }
}

fn _updated(moment, value) {
  moment.assign(value)
  return value
}

## Stochastic gradient descent. Every optimizer takes a module or a list of parameters, and its `step` takes the list
## that `grad(loss, model)` gives. Its `lr` is state, which a program or its host can change. A `schedule` is a function
## from the number of steps taken to a factor for `lr`, and `groups` is a list of `Group`s.
module SGD(model, lr = 1e-3, momentum = 0.0, weight_decay = 0.0, nesterov = false, schedule = none, groups = []) {
  _check_settings(["lr", "momentum", "weight_decay"], [lr, momentum, weight_decay])
  assert momentum > 0 or not nesterov, "Nesterov's method needs momentum"
  params = _parameters(model)
  settings = _by_group(params, groups, lr, weight_decay)
  lr = state(f32(lr))
  steps = state(0)
  _report_rate(lr, fn() { return _scheduled(lr, schedule, steps) })
  momentum_buffer = _moments(params, momentum > 0)

  fn step(gradients) {
    rate = _rate(lr, schedule, steps)
    for p, g, velocity, (share, decay) in zip(params, _averaged(gradients), momentum_buffer, settings) {
      g = _decayed(g, p, decay)
      if velocity != none {
        moved = _updated(velocity, momentum * velocity + g)
        g = g + momentum * moved if nesterov else moved
      }
      p.assign(tensor(p - rate * share * g, p.dtype))
    }
  }
}

## Divides each step by the root of the sum of squared gradients.
module Adagrad(model, lr = 1e-2, lr_decay = 0.0, weight_decay = 0.0, eps = 1e-10, schedule = none, groups = []) {
  _check_settings(["lr", "lr_decay", "weight_decay", "eps"], [lr, lr_decay, weight_decay, eps])
  params = _parameters(model)
  settings = _by_group(params, groups, lr, weight_decay)
  lr = state(f32(lr))
  steps = state(0)
  _report_rate(lr, fn() { return _scheduled(lr, schedule, steps) })
  square_sum = _moments(params)

  fn step(gradients) {
    slowing = 1 + steps * lr_decay
    rate = _rate(lr, schedule, steps) / slowing
    for p, g, total, (share, decay) in zip(params, _averaged(gradients), square_sum, settings) {
      g = _decayed(g, p, decay)
      p.assign(tensor(p - rate * share * (g / (sqrt(_updated(total, total + g * g)) + eps)), p.dtype))
    }
  }
}

## Divides each step by the root of a moving mean of squared gradients.
module RMSprop(model, lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0.0, momentum = 0.0, centered = false, schedule = none,
               groups = []) {
  _check_settings(["lr", "alpha", "eps", "weight_decay", "momentum"], [lr, alpha, eps, weight_decay, momentum])
  params = _parameters(model)
  settings = _by_group(params, groups, lr, weight_decay)
  lr = state(f32(lr))
  steps = state(0)
  _report_rate(lr, fn() { return _scheduled(lr, schedule, steps) })
  square_avg = _moments(params)
  grad_avg = _moments(params, centered)
  momentum_buffer = _moments(params, momentum > 0)

  fn step(gradients) {
    rate = _rate(lr, schedule, steps)
    for p, g, v, m, velocity, (share, decay) in zip(params, _averaged(gradients), square_avg, grad_avg, momentum_buffer, settings) {
      g = _decayed(g, p, decay)
      spread = _updated(v, alpha * v + (1 - alpha) * (g * g))
      if centered { spread -= square(_updated(m, alpha * m + (1 - alpha) * g)) }
      g /= sqrt(spread) + eps
      if velocity != none { g = _updated(velocity, momentum * velocity + g) }
      p.assign(tensor(p - rate * share * g, p.dtype))
    }
  }
}

## Adam, with PyTorch's formulas and defaults. Narrow parameters get f32 moments.
module Adam(model, lr = 1e-3, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.0, amsgrad = false, decoupled_weight_decay = false,
            schedule = none, groups = []) {
  _check_settings(["lr", "eps", "weight_decay"], [lr, eps, weight_decay])
  _check_settings(["the first beta", "the second beta"], betas, 1)
  params = _parameters(model)
  settings = _by_group(params, groups, lr, weight_decay)
  lr = state(f32(lr))
  steps = state(0)
  _report_rate(lr, fn() { return _scheduled(lr, schedule, steps) })
  exp_avg = _moments(params)
  exp_avg_sq = _moments(params)
  max_exp_avg_sq = _moments(params, amsgrad)

  # 1 - beta ** steps, which would cancel in f32 for a beta near 1.
  fn _bias(beta) { return 1.0 if beta == 0 else -expm1(f32(steps) * log(beta)) }

  fn step(gradients) {
    rate = _rate(lr, schedule, steps)
    step_size = rate / _bias(betas[0])
    correction = rsqrt(_bias(betas[1]))
    for p, g, m, v, most, (share, decay) in zip(params, _averaged(gradients), exp_avg, exp_avg_sq, max_exp_avg_sq, settings) {
      g = _decayed(g, p, 0 if decoupled_weight_decay else decay)
      old = _wide(p) * (1 - rate * (share * decay)) if decoupled_weight_decay and decay != 0 else _wide(p)
      first = _updated(m, betas[0] * m + (1 - betas[0]) * g)
      second = _updated(v, betas[1] * v + (1 - betas[1]) * (g * g))
      if amsgrad { second = _updated(most, maximum(most, second)) }
      p.assign(tensor(old - step_size * share * (first / (sqrt(second) * correction + eps)), p.dtype))
    }
  }
}

## Adam with decoupled weight decay.
fn AdamW(model, lr = 1e-3, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.01, amsgrad = false, schedule = none, groups = []) {
  return Adam(model, lr, betas, eps, weight_decay, amsgrad, true, schedule, groups)
}

## Adam that divides by the largest second moment so far.
fn AMSGrad(model, lr = 1e-3, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.0, schedule = none, groups = []) {
  return Adam(model, lr, betas, eps, weight_decay, true, false, schedule, groups)
}

## Makes an optimizer add up the gradients of `every` calls of its `step`, and then take one step with their mean. With a
## `max_norm`, that mean is clipped first. It gives the optimizer.
fn accumulate(optimizer, every, max_norm = none) {
  assert every >= 1, "gradients are accumulated over 1 step or more, not " + every
  update, calls, sums = optimizer.step, state(0), _moments(optimizer.params)
  fn step(gradients) {
    totals = [total + _decayed(g, total, 0) for total, g in zip(sums, _averaged(gradients))]
    is_due = calls + 1 >= every
    if is_due {
      means = [total / every for total in totals]
      update(means if max_norm == none else clip_grad_norm(means, max_norm))
    }
    calls.assign(where(is_due, 0, calls + 1))
    for kept, total in zip(sums, totals) { kept.assign(where(is_due, 0, total)) }
  }
  for name, field in [("accumulated_steps", calls), ("accumulated", sums), ("step", step)] { _set_field(optimizer, name, field) }
  return optimizer
}

# --------------------------------------------------------------------------- Clipping, and schedules

## New gradients, each clamped to `[-clip_value, clip_value]`.
fn clip_grad_value(gradients, clip_value) { return [clamp(g, -clip_value, clip_value) for g in _averaged(gradients)] }

## The Euclidean norm of all the gradients together.
fn grad_norm(gradients) { return sqrt(sum(stack([sum(square(_wide(g))) for g in _averaged(gradients)]))) }

## New gradients, scaled so that their `grad_norm` is at most `max_norm`.
fn clip_grad_norm(gradients, max_norm) {
  gradients = _averaged(gradients)
  scale = minimum(max_norm / (grad_norm(gradients) + 1e-6), 1)
  return [tensor(g * scale, g.dtype) for g in gradients]
}

## A schedule whose factor rises evenly, and is 1 from step number `warmup_steps` on, counting from 1.
fn warmup(warmup_steps) { return fn(taken) { return minimum(f32(taken + 1) / maximum(warmup_steps, 1), 1) } }

## A schedule that follows any warm-up with half a cosine, from 1 down to `final` at `total_steps`.
fn cosine(total_steps, warmup_steps = 0, final = 0.0) {
  return fn(taken) {
    progress = clamp(f32(taken - warmup_steps) / maximum(total_steps - warmup_steps, 1), 0, 1)
    return warmup(warmup_steps)(taken) * (final + (1 - final) * 0.5 * (1 + cos(pi * progress)))
  }
}
