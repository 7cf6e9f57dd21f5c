# Reading and writing at indices, sorting and sampling. Every program sees these.

# ------------------------------------------------------------------------------------------ Indices

fn _resized(shape, axis, size) { return [size if each == _axis(axis, len(shape)) else own for each, own in enumerate(shape)] }
fn _lying_along(index, axis, rank) { return reshape(index, _resized([1] * rank, axis, index.size)) }

# The corner of x that `index` covers, apart from along `axis`.
fn _under(x, index, axis = none) {
  assert x.ndim == index.ndim, "the index " + index + " must have the rank of " + x
  for each in range(x.ndim) {
    if axis == none or each != _axis(axis, x.ndim) { x = narrow(x, each, 0, index.shape[each]) }
  }
  return x
}

## The elements at `index` along one axis, as in PyTorch. The index has the rank of `x`, and gives the result its shape.
fn gather(x, axis, index) { return _gather(_under(x, index, axis), axis, index) }
## NumPy's form of `gather`, in which the other axes broadcast.
fn take_along_axis(x, indices, axis = -1) { return _gather(x, axis, indices) }

## Whole slices along one axis. The shape of `index` takes the place of that axis.
fn index_select(x, axis, index) {
  axis, index = _axis(axis, x.ndim), tensor(index)
  return reshape(_gather(x, axis, _lying_along(index, axis, x.ndim)), x.shape[:axis] + index.shape + x.shape[axis + 1:])
}

## The bytes of x as another type of that size.
fn bitcast(x, dtype) { return _bitcast(x, dtype) }

## `index_select`, or with no axis, elements of the flattened tensor.
fn take(x, indices, axis = none) { return index_select(flatten(x), 0, indices) if axis == none else index_select(x, axis, indices) }

## The rows of `weight` that the integers `x` name. The row `padding_idx` gets no gradient.
fn embedding(x, weight, padding_idx = none) {
  rows = index_select(weight, 0, x)
  return rows if padding_idx == none else where((x == padding_idx % len(weight))[..., none], detach(rows), rows)
}

## An i64 tensor with a new last axis, which is 1 at each label and 0 elsewhere.
fn one_hot(x, num_classes) { return i64(index_select(arange(num_classes), 0, x)[..., none] == arange(num_classes)) }

## A copy of `x` with `src` written at `index` along one axis. Of equal indices, the last wins.
fn scatter(x, axis, index, src) { return _scatter_last(x, axis, index, _under(src, index) if is_tensor(src) else src) }
## A copy of `x` with `src` added at `index` along one axis. The order of the sums is fixed.
fn scatter_add(x, axis, index, src) { return _scatter_add(x, axis, index, _under(src, index) if is_tensor(src) else src) }
## A copy of `x` with whole slices of `source` added at the positions in the vector `index`.
fn index_add(x, axis, index, source) { return _scatter_add(x, axis, _lying_along(index, axis, x.ndim), source) }

## `length` elements from `start` along one axis. The start may be a scalar tensor.
fn narrow(x, axis, start, length) {
  if is_tensor(start) { return index_select(x, axis, start + arange(length)) }
  part = _along(x, axis, start, start + length)
  assert part.shape[axis] == length, "" + length + " elements from " + start + " may not fit along axis " + axis + " of " + x
  return part
}

## A copy of `x` with `src` written from `start` along one axis. The start may be a scalar tensor.
fn slice_scatter(x, src, axis = 0, start = 0) {
  return _scatter_distinct(x, axis, _lying_along(start + arange(src.shape[axis]), axis, x.ndim), src)
}

## Windows of `size` elements, `step` apart along one axis. Each window lies along a new last axis.
fn unfold(x, dimension, size, step) { return _window(x, dimension, size, step, 1) }
## Each matrix with zeros above the given diagonal.
fn tril(x, diagonal = 0) { return where(arange(x.shape[-1]) <= arange(x.shape[-2])[:, none] + diagonal, x, false) }
## Each matrix with zeros below the given diagonal.
fn triu(x, diagonal = 0) { return where(arange(x.shape[-1]) >= arange(x.shape[-2])[:, none] + diagonal, x, false) }
## `value` where the mask is true, and `x` elsewhere.
fn masked_fill(x, mask, value) { return where(mask, value, x) }

## Repeats each element `repeats` times along one axis.
fn repeat_interleave(x, repeats, axis) {
  axis = _axis(axis, x.ndim)
  spread = unsqueeze(x, axis + 1)
  return reshape(broadcast_to(spread, _resized(spread.shape, axis + 1, repeats)), _resized(x.shape, axis, x.shape[axis] * repeats))
}

# --------------------------------------------------------------------------------------- Reductions

## Running sums along one axis, or over the flattened tensor.
fn cumsum(x, axis = none) {
  if axis == none { x, axis = flatten(x), 0 }
  return _composite("prefix_sum", [x], ["axis", axis])[0]
}

# ----------------------------------------------------------------------------- Sorting and sampling

# The values and their positions, from a composite that sorts along the last axis.
fn _sorted(op, x, axis, descending, count = none) {
  order, values = _composite(op, [swapaxes(x, axis, -1)], ["descending", descending], ["count", count])
  return swapaxes(values, axis, -1), swapaxes(order, axis, -1)
}

## Gives `(values, indices)`. Sorting is stable, and NaN counts as the largest value.
fn sort(x, axis = -1, descending = false) { return _sorted("sort", x, axis, descending) }
## The indices that `sort` gives.
fn argsort(x, axis = -1, descending = false) { return sort(x, axis, descending)[1] }
## Gives `(values, indices)` for the `k` largest or smallest elements, in order.
fn topk(x, k, axis = -1, largest = true) { return _sorted("top_k", x, axis, largest, k) }

## Where each value would be inserted to keep the last axis of `sorted` in order.
fn searchsorted(sorted, values, right = false) {
  if sorted.ndim > 1 { return _search(sorted, values, right) }
  return reshape(_search(sorted, flatten(tensor(values)), right), tensor(values).shape)
}

# The element of each row at which the running weight, from the largest element down, reaches the amount.
fn _threshold(x, amounts, weights = none) {
  count = zeros(x.shape[:-1] + [1]).size
  fn rows(y) { return reshape(y, count, y.shape[-1]) }
  amounts = reshape(broadcast_to(i64(amounts), x.shape[:-1] + [1]), count)
  return reshape(_composite("threshold", [rows(x), amounts, none if weights == none else rows(weights)])[0], x.shape[:-1] + [1])
}

## Draws a class for each row of `logits`. A temperature of 0 gives the likeliest. Only the `top_k` likeliest classes
## are allowed, unless it is 0, and of those only the fewest whose probabilities reach `top_p`. A class that ties with
## an allowed one is allowed. Each of the three settings may be a scalar tensor.
fn sample(logits, temperature = 1.0, top_k = 0, top_p = 1.0) {
  if temperature <= 0 { return argmax(logits, -1) }
  scores = detach(_wide(logits) / temperature)
  if top_k > 0 {
    least = _threshold(scores, top_k) if is_tensor(top_k) else topk(scores, minimum(top_k, scores.shape[-1]))[0][..., -1:]
    scores = where(scores >= least, scores, -inf)
  }
  if top_p < 1 { scores = where(_in_nucleus(scores, top_p), scores, -inf) }
  return _race(scores, rand(scores.shape))
}

fn _in_nucleus(scores, top_p) {
  # In fixed point, the sums are exact in any order.
  weights = i32(round(exp(scores - amax(scores, -1, true)) * 2.0 ** 30))
  return scores >= _threshold(scores, ceil(f32(sum(weights, -1, true)) * top_p), weights)
}

# Each class races an exponential clock, and the first to ring wins. The draws are uniform in (0, 1].
fn _race(scores, draws) { return argmax(scores - log(-log1p(-draws * (1 - 2.0 ** -24))), -1) }

## As `sample`, for logits [rows, classes] with a tensor [rows] for each setting. Last of all, `min_p` drops the classes
## that are less than that fraction as likely as the likeliest. A row's noise comes from its seed and the number of its draw,
## so its class depends neither on the other rows nor on the engine's random stream.
fn sample_rows(logits, seeds, draws, temperature, top_k, top_p, min_p) {
  logits = detach(_wide(logits))
  chosen = argmax(logits, -1)
  # A GPU may flush a smaller divisor to 0.
  is_drawn = temperature > 1e-30
  if any(is_drawn) {
    scores = (logits - amax(logits, -1, true)) / where(is_drawn, temperature, 1)[:, none]
    if any(is_drawn & (top_k > 0)) {
      scores = where((top_k <= 0)[:, none] | (scores >= _threshold(scores, top_k[:, none])), scores, -inf)
    }
    if any(is_drawn & (top_p < 1)) { scores = where((top_p >= 1)[:, none] | _in_nucleus(scores, top_p[:, none]), scores, -inf) }
    scores = where(scores >= log(min_p)[:, none], scores, -inf)
    words = _random_bits(seeds[:, none], i64(draws)[:, none] * scores.shape[1] + arange(scores.shape[1]))
    chosen = where(is_drawn, _race(scores, (f32(words) + 0.5) * 2.0 ** -32), chosen)
  }
  return chosen
}
