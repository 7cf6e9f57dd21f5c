# Ops that read and write at indices.

fn aten_index_select(x, axis, index) { return index_select(_with_axis(x), axis, _with_axis(index)) }

fn aten_gather(x, axis, index) {
  if index.size == 0 { return zeros(index.shape, dtype = x.dtype) }
  return _gather(_covered(_with_axis(x), _with_axis(index), axis), axis, _with_axis(index))
}

fn aten_embedding(weight, indices, padding_idx, scale_grad_by_freq, sparse) {
  if scale_grad_by_freq {
    fn scaled(g, y, table) { return g / maximum(index_add(zeros(len(table)), 0, flatten(indices), 1), 1)[:, none] }
    weight = custom_gradient(fn(table) { return table }, fn(g, y, table) { return _as(scaled(g, y, table), table) }, weight)
  }
  return embedding(indices, weight, none if padding_idx < 0 else padding_idx)
}

fn aten_embedding_dense_backward(grad_output, indices, num_weights, padding_idx, scale_grad_by_freq) {
  fn rows(table) { return aten_embedding(table, indices, padding_idx, scale_grad_by_freq, false) }
  return _pulled_back(rows, zeros(num_weights, grad_output.shape[-1], dtype = grad_output.dtype), grad_output)
}

# The other three results serve only PyTorch's own gradient.
fn aten__embedding_bag(weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, padding_idx) {
  assert not scale_grad_by_freq, "scale_grad_by_freq is not supported"
  count = len(offsets) - (1 if include_last_offset else 0)
  bags = searchsorted(i64(offsets), _numbers(len(indices)), true) - 1
  # One more bag takes what belongs to none.
  bags = where((indices == padding_idx) | (bags < 0), count, bags)
  rows = _wide(index_select(weight, 0, indices))
  if per_sample_weights != none { rows *= _fit(per_sample_weights, [len(rows)])[:, none] }
  empty = zeros(count + 1, weight.shape[1], dtype = rows.dtype)
  if mode == 2 {
    places = broadcast_to(bags[:, none], rows.shape)
    order = broadcast_to(_numbers(len(rows))[:, none], rows.shape)
    largest = _gather(aten_scatter_reduce(empty, 0, places, detach(rows), "amax", false), 0, places)
    candidates = where(rows == largest, order, len(rows))
    first = _gather(aten_scatter_reduce(i64(empty), 0, places, candidates, "amin", false), 0, places)
    rows = where(order == first, rows, 0)
  }
  totals = index_add(empty, 0, bags, rows)
  if mode == 1 { totals /= maximum(index_add(zeros(count + 1), 0, bags, 1), 1)[:, none] }
  return _part(totals, 0, 0, count), none, none, none
}

aten__embedding_bag_forward_only = aten__embedding_bag

# ------------------------------------------------------------------------------ Advanced indexing

fn _is_mask(index) { return index != none and index.dtype in [bool, u8] }

# The order of axes that puts the indexed ones first, their sizes, each index as one flat position among those, and the
# axis of the result at which the indices' own shape lies.
fn _indexed_axes(x, indices) {
  arrays = []
  for index in indices {
    if _is_mask(index) {
      places = nonzero(_fit(index, x.shape[len(arrays):len(arrays) + index.ndim]))
      arrays += [places[:, axis] for axis in range(index.ndim)]
    } else {
      arrays += [index]
    }
  }
  axes = [axis for axis, index in enumerate(arrays) if index != none]
  flat = 0
  for axis, index in zip(axes, _aligned([arrays[axis] for axis in axes])) {
    flat = flat * x.shape[axis] + _in_range(index, x.shape[axis])
  }
  order = axes + [axis for axis in range(x.ndim) if not (axis in axes)]
  return order, [x.shape[axis] for axis in axes], flat, axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
}

fn aten_index(x, indices) {
  order, sizes, flat, place = _indexed_axes(x, indices)
  others = order[len(sizes):]
  x = permute(x, others[:place] + order[:len(sizes)] + others[place:])
  return index_select(reshape(x, x.shape[:place] + [_product(sizes)] + x.shape[place + len(sizes):]), place, flat)
}

aten__unsafe_index = aten_index

fn aten_index_put(x, indices, values, accumulate) {
  values = tensor(values, x.dtype)
  if len(indices) == 1 and _is_mask(indices[0]) and values.size == 1 {
    mask, value = _fit(indices[0], x.shape[:indices[0].ndim]), reshape(values, [])
    return where(reshape(bool(mask), mask.shape + [1] * (x.ndim - mask.ndim)), aten_add(x, value, 1, x.dtype) if accumulate else value, x)
  }
  order, sizes, flat, place = _indexed_axes(x, indices)
  moved = permute(x, order)
  rest = moved.shape[len(sizes):]
  values = _spread(values, rest[:place] + flat.shape + rest[place:])
  values = permute(values, range(place, place + flat.ndim) + range(place) + range(place + flat.ndim, values.ndim))
  rows, updates = reshape(moved, _product(sizes), _product(rest)), _reshape(values, [flat.size, _product(rest)])
  if x.dtype == bool and accumulate { rows, updates = i32(rows), i32(updates) }
  rows = _scattered(rows, reshape(flat, flat.size), updates, "add" if accumulate else "none")
  return permute(reshape(rows, moved.shape), _inverse(order))
}

aten__unsafe_index_put = aten_index_put

fn _inverse(order) { return [[place for place, own in enumerate(order) if own == axis][0] for axis in range(len(order))] }

fn aten_masked_scatter(x, mask, source) {
  x, mask = _aligned([x, mask])
  chosen = where(mask, true, full(x.shape, false))
  if source.size == 0 { return broadcast_to(x, chosen.shape) }
  return where(chosen, take(source, where(chosen, reshape(cumsum(i64(chosen)), chosen.shape) - 1, 0)), x)
}

fn aten_repeat_interleave__Tensor(repeats, output_size, out_shape) {
  count = _or(out_shape[0], _size(sum(i64(repeats))))
  return searchsorted(cumsum(i64(repeats), 0), _numbers(count), true)
}

fn aten_nonzero(x) { return nonzero(x) }

fn aten_masked_select(x, mask) {
  x, mask = _aligned([x, mask])
  shape = where(mask, x, x).shape
  return masked_select(broadcast_to(x, shape), broadcast_to(mask, shape))
}

# ------------------------------------------------------------------------------------- Scattering

# Negative indices are errors here, whereas ONNX counts them from the end.
fn _scatter_with(x, axis, index, src, reduction) {
  if index.size == 0 { return x }
  x, index = _with_axis(x), _with_axis(index)
  if is_tensor(src) and src.ndim > 0 {
    for each, size in enumerate(index.shape) { src = _part(src, each, 0, size) }
  }
  src = _spread(tensor(src, x.dtype), index.shape)
  if reduction in ["none", "add"] and _resized(index.shape, axis, 0) == _resized(x.shape, axis, 0) and x.dtype != bool {
    return (_scatter_add if reduction == "add" else _scatter_last)(x, axis, index, src)
  }
  if x.dtype == bool { x, src = i32(x), i32(src) }
  return ScatterElements(x, _checked(i64(index), x.shape[axis]), src, axis, reduction)
}

fn aten_scatter(x, axis, index, src = none, value = none, reduce = "none") {
  return _scatter_with(x, axis, index, _or(src, value), "mul" if reduce == "multiply" else reduce)
}

fn aten_scatter_add(x, axis, index, src) { return _scatter_with(x, axis, index, src, "add") }

fn aten_scatter_reduce(x, axis, index, src, reduce, include_self) {
  if index.size == 0 { return x }
  x, index, src = _with_axis(x), _with_axis(index), _with_axis(src)
  counts = _scatter_with(full(x.shape, 1 if include_self else 0), axis, index, 1, "add")
  is_kept = true if include_self else counts == 0
  if reduce == "prod" { return _scatter_with(where(is_kept, x, _as(1, x)), axis, index, src, "mul") }
  if reduce in ["sum", "mean"] {
    totals = _scatter_with(where(is_kept, x, _as(0, x)), axis, index, src, "add")
    return totals if reduce == "sum" else totals / maximum(counts, 1) if is_floating_point(x) else totals // maximum(counts, 1)
  }
  fn forward(x, src) {
    start = x if include_self else _as(_scatter_with(x, axis, index, src, "none"), x)
    return _scatter_with(start, axis, index, src, "max" if reduce == "amax" else "min")
  }
  # The elements that tie share the gradient. As in PyTorch, one of x counts among them even if it was left out.
  fn backward(g, y, x, src) {
    won = _under(src, index) == aten_gather(y, axis, index)
    shares = g / _scatter_with(_as(x == y, x), axis, index, won, "add")
    of_src = where(won, aten_gather(shares, axis, index), 0)
    return where((x == y) & is_kept, shares, 0), pad(of_src, [(0, whole - own) for whole, own in zip(src.shape, index.shape)])
  }
  return custom_gradient(forward, backward, x, src) if is_floating_point(x) else forward(x, src)
}

fn aten_index_reduce(x, axis, index, source, reduce, include_self) {
  x, source = _with_axis(x), _with_axis(source)
  places = broadcast_to(_lying_along(i64(_with_axis(index)), _axis(axis, x.ndim), x.ndim), source.shape)
  return aten_scatter_reduce(x, axis, places, source, reduce, include_self)
}
