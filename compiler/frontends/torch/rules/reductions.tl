# Reductions, running totals and sorting.

# No axes mean all of them.
fn _over(function, x, axis, keepdims) {
  return function(_with_axis(x), none if axis == [] else axis, keepdims)
}

fn _summing(function) {
  return fn(x, axis = none, keepdims = false, out_dtype) {
    return _over(function, i64(bool(x)) if out_dtype == bool else tensor(x, out_dtype), axis, keepdims)
  }
}

fn _reducing(function) { return fn(x, axis = none, keepdims = false) { return _over(function, x, axis, keepdims) } }

aten_sum, aten_prod, aten_mean = [_summing(each) for each in [sum, prod, mean]]
aten_amax, aten_amin, aten_logsumexp = [_reducing(each) for each in [amax, amin, logsumexp]]
aten_argmax, aten_argmin = [_reducing(each) for each in [argmax, argmin]]
fn aten_max(x) { return amax(x) }
fn aten_min(x) { return amin(x) }
fn aten_max__dim(x, axis, keepdims) { return _over(max, x, axis, keepdims), _over(argmax, x, axis, keepdims) }
fn aten_min__dim(x, axis, keepdims) { return _over(min, x, axis, keepdims), _over(argmin, x, axis, keepdims) }

fn aten_any(x, axis = none, keepdims = false) { return bool(x) if axis == [] else _over(any, x, axis, keepdims) }
fn aten_all(x, axis = none, keepdims = false) { return bool(x) if axis == [] else _over(all, x, axis, keepdims) }

fn _deviation(function) {
  return fn(x, axis = none, unbiased = true, correction = none, keepdims = false) {
    return function(_with_axis(x), none if axis == [] else axis, keepdims, _or(correction, 1 if unbiased else 0))
  }
}

aten_var, aten_std = _deviation(var), _deviation(std)

fn aten_linalg_vector_norm(x, ord, axis, keepdims, out_dtype) {
  return norm(_with_axis(tensor(x, out_dtype)), ord, none if axis == [] else axis, keepdims)
}

fn aten__cdist_forward(x1, x2, p, compute_mode) { return norm(_joined(subtract, [unsqueeze(x1, -2), unsqueeze(x2, -3)]), p, -1) }

# The pairs i < j, in the order of the rows of an upper triangle.
fn aten__pdist_forward(x, p, out_shape) {
  rows, pairs = _numbers(len(x)), _numbers(out_shape[0])
  starts = rows * (2 * len(x) - 1 - rows) // 2
  first = searchsorted(starts, pairs, true) - 1
  return norm(x[first] - x[pairs - starts[first] + first + 1], p, -1)
}

fn aten_cumsum(x, axis, out_dtype) { return cumsum(_with_axis(i64(bool(x)) if out_dtype == bool else _wide(tensor(x, out_dtype))), axis) }
fn aten_cumprod(x, axis, out_dtype) { return cumprod(_with_axis(_wide(tensor(x, out_dtype))), axis) }

fn _normalizing(function) {
  return fn(x, axis, half_to_float = false, out_dtype) { return function(_with_axis(tensor(x, out_dtype)), axis) }
}

aten_softmax, aten__softmax, aten_log_softmax, aten__log_softmax = [_normalizing(each) for each in [softmax, softmax, log_softmax, log_softmax]]

# ---------------------------------------------------------------------------------------- Sorting

fn aten_sort(x, stable = true, axis, descending) { return sort(_with_axis(x), axis, descending) }
fn aten_topk(x, k, axis, largest, sorted) { return TopK_10(_with_axis(x), [k], axis, 1 if largest else 0) }

# The elements of these ranks along the axis, and their places.
fn _with_rank(x, axis, ranks) {
  places = _gather(argsort(detach(x), axis), axis, ranks)
  return _gather(x, axis, places), places
}

fn _squeezed(results, axis, keepdims) { return results if keepdims else [squeeze(each, axis) for each in results] }

fn aten_kthvalue(x, k, axis, keepdims) {
  x = _with_axis(x)
  return _squeezed(_with_rank(x, axis, full([1] * x.ndim, k - 1)), axis, keepdims)
}

# The lower of two middle elements, or else the first NaN, which sorts after all numbers.
fn aten_median__dim(x, axis, keepdims) {
  x = _with_axis(x)
  numbers = sum(x == x, axis, true)
  return _squeezed(_with_rank(x, axis, where(numbers < x.shape[axis], numbers, (numbers - 1) // 2)), axis, keepdims)
}

# Equal elements share the gradient.
fn aten_median(x) {
  fn middle(x) { return aten_median__dim(flatten(_with_axis(x)), 0, false)[0] }
  fn shared(g, y, x) { return where(x == y, g / sum(x == y), 0) }
  return custom_gradient(middle, shared, x) if is_floating_point(x) else middle(x)
}

fn aten_searchsorted(sorted_sequence, x, out_int32, right, side, sorter) {
  sorted = sorted_sequence if sorter == none else _gather(sorted_sequence, -1, sorter)
  dtype = (sum(sorted) + sum(tensor(x))).dtype if is_floating_point(sorted) or is_floating_point(tensor(x)) else i64
  return searchsorted(tensor(sorted, dtype), tensor(x, dtype), right or side == "right")
}
