# Ops that cut, join and rearrange tensors. PyTorch lets a tensor with no axes stand for one with a single element.

fn _with_axis(x) { return x[none] if x.ndim == 0 else x }

# Broadcasts to a shape whose sizes may be written in other forms. A size of -1 keeps the tensor's own.
fn _spread(x, shape) {
  x = reshape(x, ([1] * len(shape) + x.shape)[x.ndim:])
  for own, size in zip(x.shape, shape) {
    if own != 1 and size != -1 { _equated(own, size) }
  }
  return broadcast_to(x, [size if own == 1 and size != -1 else own for own, size in zip(x.shape, shape)])
}

fn aten_view(x, size) { return _reshape(x, size) }
aten__unsafe_view, aten_view_copy = aten_view, aten_view
fn aten_expand(x, size) { return _spread(x, size) }
fn aten_permute(x, dims) { return x if x.ndim == 0 else permute(x, dims) }
fn aten_transpose(x, dim0, dim1) { return swapaxes(_with_axis(x), dim0, dim1) }
fn aten_t(x) { return x.T }
fn aten_unsqueeze(x, axis) { return unsqueeze(x, axis) }

fn aten_squeeze(x, axis = none, out_shape) {
  if x.ndim == 0 { return x }
  axes = range(x.ndim) if axis == none else [_axis(each, x.ndim) for each in _listed([axis])]
  for size in [x.shape[each] for each in axes if not _is_fixed(x.shape[each])] {
    if x.ndim - len([each for each in axes if x.shape[each] == 1]) == len(out_shape) {
      _require(maximum(size - 1, 1 - size) - 1, "squeeze would remove the size " + size + " if it were 1, and the example kept it")
    }
  }
  return _reshape(x, out_shape)
}

fn aten_flip(x, dims) {
  x = _with_axis(x)
  for axis in dims { x = flip(x, axis) }
  return x
}

fn aten_repeat(x, repeats) { return tile(reshape(x, [1] * (len(repeats) - x.ndim) + x.shape), repeats) }
fn aten_diagonal(x, offset, dim1, dim2) { return diagonal(x, offset, dim1, dim2) }
fn aten_unfold(x, dimension, size, step) { return x[none][:size] if x.ndim == 0 else unfold(x, dimension, size, step) }
fn aten_tril(x, diagonal) { return tril(x, diagonal) }
fn aten_triu(x, diagonal) { return triu(x, diagonal) }
fn aten_roll(x, shifts, dims) { return x if x.size == 0 or x.ndim == 0 else roll(x, shifts[0]) if dims == [] else roll(x, shifts, dims) }

# Only for a tensor that is dense and starts its memory, which the caller sees to.
fn aten_as_strided(x, size, stride, storage_offset) {
  places = full(size, _or(storage_offset, 0))
  for axis, step in enumerate(stride) { places += _lying_along(_numbers(size[axis]) * step, axis, len(size)) }
  return take(x, places)
}

# ---------------------------------------------------------------------------- Cutting and joining

fn aten_slice(x, axis, start, end, step) { return _sliced(x, axis, _or(start, 0), _or(end, x.shape[axis]), step) }

fn _selected_place(x, axis, index) {
  start, message = _position(index, x.shape[axis]), "index " + index + " is out of range for size " + x.shape[axis]
  _require(start, message)
  _require(x.shape[axis] - 1 - start, message)
  return start
}

fn aten_select(x, axis, index) {
  if is_tensor(index) { return index_select(x, axis, _from_start(index, x.shape[axis])) }
  return squeeze(_part(x, axis, _selected_place(x, axis, index), 1), axis)
}

fn _with_run(x, src, axis, start) {
  count, end = src.shape[axis], start + src.shape[axis]
  src = _fit(tensor(src, x.dtype), _resized(x.shape, axis, count))
  return _fit(concat([_part(x, axis, 0, start), src, _part(x, axis, end, x.shape[axis] - end)], axis), x.shape)
}

fn aten_select_scatter(x, src, axis, index) { return _with_run(x, unsqueeze(src, _axis(axis, x.ndim)), axis, _selected_place(x, axis, index)) }

fn aten_slice_scatter(x, src, axis, start, end, step) {
  length, count = x.shape[axis], src.shape[axis]
  start = _lesser(_greater(_position(_or(start, 0), length), 0), length)
  if step == 1 { return _with_run(x, src, axis, start) }
  return _scatter_distinct(x, axis, _lying_along(start + _numbers(count) * step, axis, x.ndim), _fit(src, _resized(x.shape, axis, count)))
}

fn aten_split_with_sizes(x, split_sizes, axis) { return _parts(x, axis, split_sizes) }
fn aten_split__Tensor(x, split_size, axis, out_shape) { return _parts(x, axis, [shape[axis] for shape in out_shape]) }

fn aten_cat(tensors, axis, out_dtype) {
  parts = [tensor(part, out_dtype) for part in tensors]
  return parts[0] if [part for part in parts if part.shape != [0]] == [] else _concatenated(parts, axis)
}

fn aten_stack(tensors, axis, out_dtype) { return aten_cat([unsqueeze(part, axis) for part in tensors], axis, out_dtype) }

# -------------------------------------------------------------------------------------- Padding

# PyTorch lists the pairs from the last axis back.
fn _margins(padding) { return [(-1 - number, padding[2 * number], padding[2 * number + 1]) for number in range(len(padding) // 2)] }

fn aten_constant_pad_nd(x, pad, value) {
  for axis, before, after in _margins(pad) { x = _pad_axes(x, [before, after], value, [axis], "constant") }
  return x
}

fn _padding(source) {
  return fn(x, padding) {
    for axis, before, after in _margins(padding) {
      length = x.shape[axis]
      x = index_select(x, axis, source(_numbers(before + length + after) - before, length - 1))
    }
    return x
  }
}

aten_reflection_pad1d, aten_reflection_pad2d, aten_reflection_pad3d = [_padding(fn(place, last) { return last - abs(last - abs(place)) })] * 3
aten_replication_pad1d, aten_replication_pad2d, aten_replication_pad3d = [_padding(fn(place, last) { return clamp(place, 0, last) })] * 3
