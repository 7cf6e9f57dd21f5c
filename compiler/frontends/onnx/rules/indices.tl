# Ops that read and write at indices, and that sort.

# Negative indices count from the end. One that is still out of range is reported as it was given.
fn _from_start(indices, length) {
  indices = i64(indices)
  return where((indices < 0) & (indices >= -length), indices + length, indices)
}

# `indices`, after a check that stops the run if one is out of range.
fn _in_range(indices, length) { return _checked(_from_start(indices, length), length) }

fn Gather(X, Indices, axis = 0) {
  axis = _axis(axis, X.ndim)
  length = X.shape[axis]
  if Indices.size == 1 and _is_size(Indices) and length != 0 {
    start = _position(_number(Indices), length)
    message = "index " + _number(Indices) + " is out of range for size " + length
    _require(start, message)
    _require(length - 1 - start, message)
    return reshape(_part(X, axis, start, 1), X.shape[:axis] + Indices.shape + X.shape[axis + 1:])
  }
  return index_select(X, axis, _from_start(Indices, length))
}

# The corner of x that `indices` covers, apart from along `axis`.
fn _covered(x, indices, axis) {
  assert x.ndim == indices.ndim, "the indices " + indices + " must have the rank of " + x
  for each, size in enumerate(indices.shape) {
    if each != _axis(axis, x.ndim) and size != x.shape[each] {
      _require(x.shape[each] - size, "the indices " + indices + " must not be larger than " + x)
      x = _part(x, each, 0, size)
    }
  }
  return x
}

fn GatherElements(X, Indices, axis = 0) { return _gather(_covered(X, Indices, axis), axis, _from_start(Indices, X.shape[axis])) }

# The last axis of `indices` holds positions in `sizes`. This gives each as one number.
fn _flat_positions(indices, sizes) {
  flat = zeros(indices.shape[:-1], dtype = i64)
  for axis, size in enumerate(sizes) { flat = flat * size + _in_range(indices[..., axis], size) }
  return flat
}

fn GatherND(X, Indices, batch_dims = 0) {
  end = batch_dims + Indices.shape[-1]
  assert batch_dims >= 0 and batch_dims < Indices.ndim and end <= X.ndim, "" + Indices + " cannot index " + X
  batch, sizes, rest = X.shape[:batch_dims], X.shape[batch_dims:end], X.shape[end:]
  flat = _flat_positions(_fit(Indices, batch + Indices.shape[batch_dims:]), sizes)
  rows = reshape(X, _product(batch), _product(sizes), _product(rest))
  return reshape(_gather(rows, 1, reshape(flat, _product(batch), _product(flat.shape[batch_dims:]), 1)), flat.shape + rest)
}

# ONNX wants distinct places, but exporters do not see to that, so the last of equal ones wins. That takes a sort, which is
# left out if it would be long and the places rise, as those of a slice do.
fn _overwritten(x, places, updates) {
  if _bound(len(places)) <= 65536 { return _scatter_last(x, 0, places, updates) }
  if all(places > _part(_padded(places, 0, 1, 0, -1), 0, 0, len(places))) { return _scatter_distinct(x, 0, places, updates) }
  return _scatter_last(x, 0, _sortable(places), _sortable(updates))
}

# A sort has a round for each bit of the bound on its length.
fn _sortable(rows) { return _fit(rows, [minimum(len(rows), 2 ** 31), rows.shape[1]]) }

# Writes the rows of `updates` at the rows `places` of x.
fn _scattered(x, places, updates, reduction) {
  _one_of(reduction, ["none", "add", "mul", "max", "min"], "the reduction")
  places = places[:, none]
  if reduction == "none" { return _overwritten(x, places, updates) }
  places, updates = _sortable(places), _sortable(updates)
  if reduction == "add" { return _scatter_add(x, 0, places, updates) }
  if reduction == "mul" { return _as(x * prod(where(places == _numbers(len(x))[:, none, none], updates, 1), 1), x) }
  # Sorted so that the extreme comes last, or NaN if there is one.
  order = argsort(updates if reduction == "max" else -updates if is_floating_point(x) else ~updates, 0)
  written = _scatter_last(x, 0, _gather(places, 0, order), _gather(updates, 0, order))
  return maximum(x, written) if reduction == "max" else minimum(x, written)
}

fn ScatterElements(X, Indices, Updates, axis = 0, reduction = "none") {
  _covered(X, Indices, axis)
  flat = zeros(Indices.shape, dtype = i64)
  for each, size in enumerate(X.shape) {
    own = _in_range(Indices, size) if each == _axis(axis, X.ndim) else _lying_along(_numbers(Indices.shape[each]), each, X.ndim)
    flat = flat * size + own
  }
  updates = reshape(_fit(Updates, Indices.shape), Indices.size, 1)
  return reshape(_scattered(reshape(X, X.size, 1), reshape(flat, flat.size), updates, reduction), X.shape)
}

fn Scatter(X, Indices, Updates, axis = 0) { return ScatterElements(X, Indices, Updates, axis) }

fn ScatterND(X, Indices, Updates, reduction = "none") {
  depth = Indices.shape[-1]
  assert depth <= X.ndim, "" + Indices + " cannot index " + X
  sizes, rest = X.shape[:depth], X.shape[depth:]
  flat = _flat_positions(Indices, sizes)
  updates = reshape(_fit(Updates, flat.shape + rest), flat.size, _product(rest))
  return reshape(_scattered(reshape(X, _product(sizes), _product(rest)), reshape(flat, flat.size), updates, reduction), X.shape)
}

fn TensorScatter(Cache, Update, Starts = none, mode = "linear", axis = -2) {
  _one_of(mode, ["linear", "circular"], "the mode")
  length, count = Cache.shape[axis], Update.shape[axis]
  assert _axis(axis, Cache.ndim) != 0, "the axis cannot be the batch's"
  _require(length - count, "" + Update + " does not fit in " + Cache)
  places = _lying_along(_numbers(count), axis, Cache.ndim)
  if Starts != none { places += _lying_along(_fit(Starts, [len(Cache)]), 0, Cache.ndim) }
  return _scatter_distinct(Cache, axis, places % length if mode == "circular" else places, _fit(Update, _resized(Cache.shape, axis, count)))
}

fn OneHot(Indices, Depth, Values, axis = -1) {
  depth = _size(i64(Depth))
  chosen = unsqueeze(i64(Indices), axis) == _lying_along(_numbers(depth), axis, Indices.ndim + 1)
  return where(chosen, Values[1], Values[0])
}

fn OneHot_11(Indices, Depth, Values, axis = -1) { return OneHot(_from_start(Indices, _size(i64(Depth))), Depth, Values, axis) }

fn ReverseSequence(X, Lengths, batch_axis = 1, time_axis = 0) {
  steps = _lying_along(_numbers(X.shape[time_axis]), time_axis, X.ndim)
  lengths = _lying_along(_fit(Lengths, [X.shape[batch_axis]]), batch_axis, X.ndim)
  return _gather(X, time_axis, where(steps < lengths, lengths - 1 - steps, steps))
}

fn TopK(X, k, axis = -1) { return TopK_10(X, [k], axis) }

fn TopK_10(X, K, axis = -1, largest = 1, sorted = 1) {
  k = _size(K)
  for spare in [k, X.shape[axis] - k] { _require(spare, "axis " + axis + " of " + X + " does not have " + k + " elements to pick") }
  return topk(X, k, axis, largest != 0)
}
