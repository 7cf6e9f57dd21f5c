# Reductions, running totals and softmaxes. The axes were an attribute before they became an input.

fn _reduce(function, x, given, keepdims, noop) {
  axes = _or(_known(given), [])
  return _as(function(x, range(x.ndim) if axes == [] and noop == 0 else axes, keepdims != 0), x)
}

fn _integer_mean(x, axes, keep) { return quotient(sum(x, axes, keep), _product([x.shape[axis] for axis in axes])) }
fn _sum_of_sizes(x, axes, keep) { return sum(abs(x), axes, keep) }
fn _sum_of_squares(x, axes, keep) { return sum(square(_wide(x)), axes, keep) }
fn _length(x, axes, keep) { return _root(_sum_of_squares(_real(x), axes, keep)) }
fn _log_of_sum(x, axes, keep) { return log(sum(_real(x), axes, keep)) }
fn _log_of_powers(x, axes, keep) { return logsumexp(_real(x), axes, keep) }

fn _reduction(function) {
  return fn(X, Axes = none, axes = none, keepdims = 1, noop_with_empty_axes = 0) {
    return _reduce(function, X, _or(Axes, axes), keepdims, noop_with_empty_axes)
  }
}

ReduceSum = _reduction(sum)
ReduceProd = _reduction(prod)
ReduceMax = _reduction(amax)
ReduceMin = _reduction(amin)
ReduceMean = _reduction(fn(x, axes, keep) { return (mean if is_floating_point(x) else _integer_mean)(x, axes, keep) })
ReduceL1 = _reduction(_sum_of_sizes)
ReduceL2 = _reduction(_length)
ReduceSumSquare = _reduction(_sum_of_squares)
ReduceLogSum = _reduction(_log_of_sum)
ReduceLogSumExp = _reduction(_log_of_powers)

fn _extreme_position(function) {
  return fn(X, axis = 0, keepdims = 1, select_last_index = 0) {
    if select_last_index == 0 { return function(X, axis, keepdims != 0) }
    return X.shape[axis] - 1 - function(flip(X, axis), axis, keepdims != 0)
  }
}

ArgMax = _extreme_position(argmax)
ArgMin = _extreme_position(argmin)

fn _shifted(x, axis, steps, value) { return _part(_padded(x, axis, steps, 0, value), axis, 0, x.shape[axis]) }

# Each round doubles the run of elements that a product covers.
fn _running(function, identity) {
  return fn(X, Axis, exclusive = 0, reverse = 0) {
    axis = _number(Axis)
    x = _wide(flip(X, axis) if reverse != 0 else X)
    totals = _as(function(_shifted(x, axis, 1, identity) if exclusive != 0 else x, axis), X)
    return flip(totals, axis) if reverse != 0 else totals
  }
}

CumSum = _running(cumsum, 0)
CumProd = _running(cumprod, 1)

# Before opset 13, these work on all the axes from `axis` on, as one.
fn _on_rows(function, x, axis) {
  return function(x, -1) if _axis(axis, x.ndim) == x.ndim - 1 else reshape(function(Flatten(x, axis), -1), x.shape)
}

fn Softmax(X, axis = 1) { return _on_rows(softmax, X, axis) }
fn LogSoftmax(X, axis = 1) { return _on_rows(log_softmax, X, axis) }
fn Hardmax(X, axis = 1) { return _on_rows(Hardmax_13, X, axis) }
fn Softmax_13(X, axis = -1) { return softmax(X, axis) }
fn LogSoftmax_13(X, axis = -1) { return log_softmax(X, axis) }
fn Hardmax_13(X, axis = -1) { return _as(argmax(X, axis, true) == _lying_along(_numbers(X.shape[axis]), axis, X.ndim), X) }
