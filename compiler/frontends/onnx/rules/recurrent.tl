# RNN, GRU and LSTM.

# Each activation that has an alpha or a beta takes the next of its list.
fn _activations(names, alphas, betas) {
  known = [("Relu", Relu, []), ("Tanh", Tanh, []), ("Sigmoid", Sigmoid, []), ("Softsign", Softsign, []), ("Softplus", Softplus, []),
           ("LeakyRelu", LeakyRelu, [0.01]), ("ThresholdedRelu", ThresholdedRelu, [1.0]), ("Elu", Elu, [1.0]),
           ("HardSigmoid", HardSigmoid, [0.2, 0.5]), ("Affine", fn(x, a, b) { return x * a + b }, [1.0, 0.0]),
           ("ScaledTanh", fn(x, a, b) { return a * tanh(x * b) }, [1.0, 1.0])]
  fn bound(function, numbers) {
    if len(numbers) == 0 { return function }
    return fn(x) { return function(x, numbers[0]) if len(numbers) == 1 else function(x, numbers[0], numbers[1]) }
  }
  functions, alphas, betas = [], _or(alphas, []), _or(betas, [])
  for name in names {
    _one_of(name, [row[0] for row in known], "the activation")
    function, numbers = [row for row in known if row[0] == name][0][1:]
    if len(numbers) > 0 { numbers, alphas = (alphas + numbers)[:1] + numbers[1:], alphas[1:] }
    if len(numbers) > 1 { numbers, betas = numbers[:1] + (betas + numbers[1:])[:1], betas[1:] }
    functions += [bound(function, numbers)]
  }
  return functions
}

fn _clipped(x, limit) { return x if limit == none else clamp(x, -limit, limit) }

# step(state, projected input, recurrent weight, recurrent bias, activations, number of the direction) gives the next state,
# whose first part is the output. This gives the outputs, and then each part of the last state.
# `whole` is none, or the library's cell that does the same with the usual activations, and its gates' places among ONNX's.
fn _recurrence(step, whole, x, weights, lengths, starts, usual, names, alphas, betas, direction, layout) {
  _one_of(direction, ["forward", "reverse", "bidirectional"], "the direction")
  count = 2 if direction == "bidirectional" else 1
  functions = _activations(_or(names, usual * count), alphas, betas)
  assert len(functions) >= len(usual) * count, "it needs " + len(usual) * count + " activations, not " + names
  w, r, b = weights
  x = swapaxes(x, 0, 1) if layout != 0 else x
  steps, batch, features = x.shape
  rows, hidden = r.shape[1:]
  assert len(w) == count and len(r) == count, "the weights " + w + " and " + r + " are not for " + count + " directions"
  b = zeros(count, 2 * rows, dtype = x.dtype) if b == none else _fit(b, [count, 2 * rows])
  starts = [zeros(count, batch, hidden, dtype = x.dtype) if start == none else
            _fit(swapaxes(start, 0, 1) if layout != 0 else start, [count, batch, hidden]) for start in starts]
  fn sweeper(number) {
    own = functions[number * len(usual):(number + 1) * len(usual)]
    recurrent, bias = r[number].T, b[number, rows:]
    fn turn(state, item) {
      after = [_as(part, old) for part, old in zip(step(state, item[0], recurrent, bias, own, number), state)]
      if lengths == none { return after, after[0] }
      going = item[1] < _fit(lengths, [batch])[:, none]
      return [where(going, part, old) for part, old in zip(after, state)], where(going, after[0], 0)
    }
    first, backwards = [start[number] for start in starts], direction == "reverse" or number == 1
    if whole != none and _or(names, usual * count)[number * len(usual):(number + 1) * len(usual)] == usual {
      fn ordered(gates) { return concat([gates[place * hidden:(place + 1) * hidden] for place in whole[1]]) }
      projected = MatMul(x, ordered(w[number]).T) + ordered(b[number, :rows])
      return _sweeper(whole[0], projected, ordered(r[number]), ordered(bias), first, backwards,
                      none if lengths == none else _fit(lengths, [batch]))
    }
    return fn() { return scan(turn, first, [MatMul(x, w[number].T) + b[number, :rows], _numbers(steps)], backwards) }
  }
  results = [sweep() for sweep in [sweeper(number) for number in range(count)]]
  ends, outputs = [result[0] for result in results], [result[1] for result in results]
  y = stack(outputs, 1)
  return [permute(y, 2, 0, 1, 3) if layout != 0 else y] + [stack([end[part] for end in ends], 1 if layout != 0 else 0) for part in range(len(starts))]
}

fn _check_hidden(r, hidden_size, gates) {
  assert r.ndim == 3 and r.shape[1:] == [gates * _or(hidden_size, r.shape[-1]), _or(hidden_size, r.shape[-1])], (
    "the recurrent weight " + r + " is not for " + gates + " gates of size " + hidden_size)
}

fn RNN(X, W, R, B = none, Lengths = none, H = none, activation_alpha = none, activation_beta = none, activations = none, clip = none,
       direction = "forward", hidden_size = none, layout = 0) {
  _check_hidden(R, hidden_size, 1)
  fn step(state, projected, recurrent, bias, functions, number) { return [functions[0](_clipped(projected + state[0] @ recurrent + bias, clip))] }
  return _recurrence(step, ("tanh", [0]) if clip == none else none, X, [W, R, B], Lengths, [H], ["Tanh"], activations, activation_alpha, activation_beta, direction, layout)
}

fn GRU(X, W, R, B = none, Lengths = none, H = none, activation_alpha = none, activation_beta = none, activations = none, clip = none,
       direction = "forward", hidden_size = none, layout = 0, linear_before_reset = 0) {
  _check_hidden(R, hidden_size, 3)
  edge = 2 * R.shape[-1]
  fn step(state, projected, recurrent, bias, functions, number) {
    h = state[0]
    mixed = h @ recurrent + bias if linear_before_reset != 0 else h @ recurrent[:, :edge] + bias[:edge]
    update, reset = chunk(functions[0](_clipped(projected[:, :edge] + mixed[:, :edge], clip)), 2, 1)
    remembered = reset * mixed[:, edge:] if linear_before_reset != 0 else (reset * h) @ recurrent[:, edge:] + bias[edge:]
    return [(1 - update) * functions[1](_clipped(projected[:, edge:] + remembered, clip)) + update * h]
  }
  whole = ("gru", [1, 0, 2]) if clip == none and linear_before_reset != 0 else none
  return _recurrence(step, whole, X, [W, R, B], Lengths, [H], ["Sigmoid", "Tanh"], activations, activation_alpha, activation_beta, direction, layout)
}

fn LSTM(X, W, R, B = none, Lengths = none, H = none, C = none, P = none, activation_alpha = none, activation_beta = none,
        activations = none, clip = none, direction = "forward", hidden_size = none, input_forget = 0, layout = 0) {
  _check_hidden(R, hidden_size, 4)
  return _lstm(X, [W, R, B], Lengths, [H, C], P, activations, activation_alpha, activation_beta, clip, direction, input_forget, layout)
}

# `rounding`, if there is one, is applied to the hidden state before its product.
fn _lstm(x, weights, lengths, starts, P, names, alphas, betas, clip, direction, input_forget, layout, rounding = none) {
  fn step(state, projected, recurrent, bias, functions, number) {
    h, c = state
    sums = chunk(projected + (h if rounding == none else rounding(h)) @ recurrent + bias, 4, 1)
    fn gate(which, cell) { return functions[0](_clipped(sums[which] if P == none else sums[which] + chunk(P[number], 3)[which] * cell, clip)) }
    admitted = gate(0, c)
    c = (1 - admitted if input_forget != 0 else gate(2, c)) * c + admitted * functions[1](_clipped(sums[3], clip))
    return gate(1, c) * functions[2](c), c
  }
  whole = ("lstm", [0, 2, 3, 1]) if clip == none and P == none and input_forget == 0 and rounding == none else none
  return _recurrence(step, whole, x, weights, lengths, starts, ["Sigmoid", "Tanh", "Tanh"], names, alphas, betas, direction, layout)
}
