# Products, diagonals, norms, statistics and Jacobians. Every program sees these.

# --------------------------------------------------------------------------- Products and diagonals

## The product of each element of `a` with each element of `b`, as a matrix.
fn outer(a, b) { return flatten(a)[:, none] * flatten(b) }

## NumPy's `dot`. It sums over the last axis of `a` and the last but one of `b`, or its only one. Scalars just multiply.
fn dot(a, b) {
  a, b = tensor(a), tensor(b)
  if a.ndim == 0 or b.ndim == 0 { return a * b }
  return a @ b if b.ndim <= 2 else reshape(a @ flatten(moveaxis(b, -2, 0), 1), a.shape[:-1] + b.shape[:-2] + b.shape[-1:])
}

## The diagonal of the matrices that two axes form, along a new last axis. A positive `offset` lies above the main one.
fn diagonal(x, offset = 0, axis1 = 0, axis2 = 1) {
  assert x.ndim >= 2 and _axis(axis1, x.ndim) != _axis(axis2, x.ndim), "" + x + " needs two different axes"
  axes = [_axis(axis1, x.ndim), _axis(axis2, x.ndim)]
  x = permute(x, [axis for axis in range(x.ndim) if not (axis in axes)] + axes)
  top, left = maximum(-offset, 0), maximum(offset, 0)
  places = arange(minimum(x.shape[-2] - top, x.shape[-1] - left))
  return x[..., places + top, places + left]
}

## Square matrices that have the last axis of `x` on a diagonal, and zeros elsewhere.
fn diag_embed(x, offset = 0) {
  rows = _padded(x, -1, maximum(-offset, 0), maximum(offset, 0))
  places = _numbers(rows.shape[-1])
  return where(places[:, none] + offset == places, rows[..., none], false)
}

fn _diagonal_either_way(x, offset) { return diag_embed(x, offset) if x.ndim == 1 else diagonal(x, offset) }

## Of a vector, the matrix that has it on a diagonal. Of a matrix, that diagonal.
fn diag(x, diagonal = 0) {
  assert x.ndim in [1, 2], "expected a vector or a matrix, found " + x
  return _diagonal_either_way(x, diagonal)
}

## The sum of what `diagonal` gives.
fn trace(x, offset = 0, axis1 = 0, axis2 = 1) { return sum(diagonal(x, offset, axis1, axis2), -1) }

# --------------------------------------------------------------------------------------- Reductions

## The p-norm of the elements along the axes, as `torch.linalg.vector_norm` gives it. For a matrix the default is the
## Frobenius norm. `p` may be `inf`, `-inf`, or 0 to count the elements that are not zero. The gradient at 0 is 0.
fn norm(x, p = 2, axis = none, keepdims = false) {
  wide = _wide(_float(x))
  if p == 2 {
    y = _root(sum(square(wide), axis, keepdims))
  } else if p == 1 or p == 0 {
    y = sum(abs(wide) if p == 1 else tensor(wide != 0, wide.dtype), axis, keepdims)
  } else if abs(p) == inf {
    y = (amax if p > 0 else amin)(abs(wide), axis, keepdims)
  } else {
    y = _power_of_size(sum(_power_of_size(abs(wide), p), axis, keepdims), 1 / p)
  }
  return _rounded_like(y, x)
}

# x ** p, with a gradient of 0 at 0.
fn _power_of_size(x, p) { return where(x == 0, 0.0 if p > 0 else inf, where(x == 0, 1, x) ** p) }

## `x` divided by its `norm` along an axis, or by `eps` if that is larger.
fn normalize(x, p = 2, axis = 1, eps = 1e-12) { return _rounded_like(x / clamp(norm(_wide(x), p, axis, true), eps), x) }

# The elements along the axes, in order along the last axis of a tensor that keeps the others, and the reduced shape.
fn _ranked(x, axis, keepdims) {
  axes = range(x.ndim) if axis == none else [_axis(each, x.ndim) for each in _listed([axis])]
  others = [each for each in range(x.ndim) if not (each in axes)]
  count = _product([x.shape[each] for each in axes])
  assert count > 0, "there must be at least one element along the axes of " + x
  sorted = sort(reshape(permute(x, others + axes), [x.shape[each] for each in others] + [count]))[0]
  return sorted, [1 if each in axes else size for each, size in enumerate(x.shape)] if keepdims else sorted.shape[:-1]
}

# The elements of these ranks, or NaN for a row that has one. The axes of `ranks` come last.
fn _of_rank(sorted, ranks) {
  picked = index_select(sorted, -1, clamp(i64(ranks), 0, sorted.shape[-1] - 1))
  last = reshape(sorted[..., -1], sorted.shape[:-1] + [1] * (picked.ndim - sorted.ndim + 1))
  return where(isnan(last), last, picked)
}

## The middle element. Of an even count it gives the mean of the middle two, as NumPy does. PyTorch's is
## `quantile(x, 0.5, interpolation = "lower")`. A NaN makes the result NaN.
fn median(x, axis = none, keepdims = false) {
  sorted, shape = _ranked(x, axis, keepdims)
  count = sorted.shape[-1]
  low, high = [_wide(_float(_of_rank(sorted, rank))) for rank in [(count - 1) // 2, count // 2]]
  return _rounded_like(reshape(low / 2 + high / 2, shape), x)
}

## The value below which the share `q` of the elements lies. A list or vector of shares gives a new first axis. Between two
## elements, `interpolation` is `"linear"`, `"lower"`, `"higher"`, `"nearest"` or `"midpoint"`.
fn quantile(x, q, axis = none, keepdims = false, interpolation = "linear") {
  _one_of(interpolation, ["linear", "lower", "higher", "nearest", "midpoint"], "the interpolation")
  sorted, shape = _ranked(x, axis, keepdims)
  last, dtype = sorted.shape[-1] - 1, f64 if x.dtype == f64 else f32
  fn place(share) {
    assert all((tensor(share) >= 0) & (tensor(share) <= 1)) if is_tensor(share) else share >= 0 and share <= 1, "q must lie between 0 and 1"
    return (share * 1.0 if _is_fixed(last) and not is_tensor(share) else tensor(share, dtype)) * last
  }
  fn at(measure, dtype) { return tensor([measure(place(share)) for share in q] if is_list(q) else measure(place(q)), dtype) }
  y = _of_rank(sorted, at(ceil if interpolation == "higher" else round if interpolation == "nearest" else floor, i64))
  if interpolation in ["linear", "midpoint"] {
    low, high = _wide(_float(y)), _wide(_float(_of_rank(sorted, at(ceil, i64))))
    fraction = at(fn(place) { return place - floor(place) }, dtype)
    y = _rounded_like(where((fraction == 0) & (interpolation == "midpoint" or not is_tensor(q)), low,
                            low + (high - low) * (fraction if interpolation == "linear" else 0.5)), x)
  }
  shares = y.shape[sorted.ndim - 1:]
  assert len(shares) <= 1, "q must be a number or a vector, not " + q
  return reshape(y if shares == [] else moveaxis(y, -1, 0), shares + shape)
}

## How often each integer below `minlength` occurs in `x`, or the sum of its weights. Unlike in NumPy, the result has exactly
## that length, and a larger value is an error.
fn bincount(x, weights = none, minlength) {
  assert weights == none or weights.shape == x.shape, "the weights " + weights + " must have the shape of " + x
  if weights == none { return _scatter_add(zeros(minlength, dtype = i64), 0, flatten(x), 1) }
  return _scatter_add(zeros(minlength, dtype = weights.dtype), 0, flatten(x), flatten(weights))
}

## Running products along one axis, or over the flattened tensor. Factors are multiplied in pairs, and then pairs of pairs.
fn cumprod(x, axis = none) {
  if axis == none { x, axis = flatten(x), 0 }
  y, distance = _wide(x) if is_floating_point(x) else i64(x), 1
  while distance < _bound(x.shape[axis]) {
    y *= _strided(_padded(y, axis, distance, 0, 1), axis, 0, x.shape[axis], 1)
    distance *= 2
  }
  return _rounded_like(y, x)
}

## The differences between neighbours along an axis, taken `n` times.
fn diff(x, n = 1, axis = -1) {
  assert n >= 0, "n must not be negative"
  for each in range(n) { x = (not_equal if x.dtype == bool else subtract)(_along(x, axis, 1, none), _along(x, axis, none, -1)) }
  return x
}

# ---------------------------------------------------------------------------------------- Gradients

## The derivative of each element of `f(x)` with respect to each element of `x`, in the shape `f(x).shape + x.shape`. It
## takes one backward pass for each element of the result. The Jacobian of a gradient is a Hessian.
fn jacobian(f, x) {
  # A tensor of its own, so that f's other uses of x do not count.
  x = x[...]
  y = f(x)
  places = reshape(_numbers(y.size), y.shape)
  fn row(unused, place) { return unused, grad(sum(where(places == place, y, 0)), x) }
  return reshape(_sweep(row, [], y.size)[1], y.shape + x.shape)
}

# A scan over the numbers below `count`, for a step that is too large to unroll often.
fn _sweep(step, carry, count, reverse = false) { return scan(step, carry, _numbers(count), reverse, _is_fixed(count) and count <= 8) }
