# Ops that make, measure, cut and rearrange tensors.

fn _axes_of(axes, rank) {
  axes = [_axis(axis, rank) for axis in _known(axes)]
  assert len([axis for axis in range(rank) if axis in axes]) == len(axes), "the axes " + axes + " repeat one"
  return axes
}

fn _part(x, axis, start, count) { return _strided(x, axis, start, count, 1) }

# These two leave out a bound that only an empty dimension could reach.
fn _lesser(a, b) { return a if _at_most(a, b) else b if _at_most(b, a) else minimum(a, b) }
fn _greater(a, b) { return a if _at_most(b, a) else b if _at_most(a, b) else maximum(a, b) }

fn Shape(X, start = 0, end = none) { return i64(X.shape[start:end]) }
fn Size(X) { return i64(X.size) }
fn ConstantOfShape(Sizes, value = none) { return full(_sizes(Sizes), _or(_scalar(value), 0.0)) }

fn EyeLike(X, dtype = none, k = 0) {
  rows, columns = X.shape
  return tensor(_numbers(rows)[:, none] + k == _numbers(columns), _drawn_type(dtype, X))
}

fn Range(Start, Limit, Delta) {
  start, limit, delta = [_elements(_scalar(each))[0] for each in [Start, Limit, Delta]]
  assert is_tensor(delta) or delta != 0, "the step cannot be 0"
  if is_floating_point(Start) {
    count = _elements(i64(ceil((_scalar(Limit) - _scalar(Start)) / _scalar(Delta))))[0]
  } else if _has_tensor([start, limit, delta]) {
    count = -((i64(start) - i64(limit)) // i64(delta))
  } else {
    count = -((start - limit) // delta) if not _at_most(delta, 0) else -((limit - start) // -delta)
  }
  steps = _numbers(_computed_size(maximum(count, 0)) if is_tensor(count) else _greater(count, 0))
  if not _has_tensor([start, delta]) and start == 0 and delta == 1 { return _as(steps, Start) }
  return _as(_as(steps, _wide(Start)) * delta + start, Start)
}

# ----------------------------------------------------------------------------------------- Views

fn Reshape(X, Sizes, allowzero = 0) {
  fn kept(axis, size) {
    if allowzero != 0 or (is_tensor(size) and axis >= X.ndim) { return size }
    return where(size == 0, X.shape[axis], size) if is_tensor(size) else X.shape[axis] if size == 0 else size
  }
  sizes = [kept(axis, size) for axis, size in enumerate(_elements(Sizes))]
  if _has_tensor(sizes) and len([size for size in sizes if not is_tensor(size) and size == -1]) == 0 {
    rest = quotient(X.size, -_product(sizes))
    sizes = [where(size == -1, rest, size) if is_tensor(size) else size for size in sizes]
  }
  return _reshape(X, _sizes(sizes))
}

fn Flatten(X, axis = 1) {
  axis = axis if axis == X.ndim else _axis(axis, X.ndim)
  return reshape(X, _product(X.shape[:axis]), _product(X.shape[axis:]))
}

fn Squeeze(X, Axes = none, axes = none) {
  axes = _known(_or(Axes, axes))
  if axes in [none, []] {
    axes = [axis for axis, size in enumerate(X.shape) if size == 1]
    for size in X.shape {
      if not _is_fixed(size) { _require(size * size - size - 1, "with no axes, Squeeze would remove " + size + " if it were 1; fix it with --set") }
    }
  }
  axes = _axes_of(axes, X.ndim)
  X = _fit(X, [1 if axis in axes else size for axis, size in enumerate(X.shape)])
  return reshape(X, [size for axis, size in enumerate(X.shape) if not (axis in axes)])
}

fn Unsqueeze(X, Axes = none, axes = none) {
  axes = _known(_or(Axes, axes))
  rank = X.ndim + len(axes)
  axes = _axes_of(axes, rank)
  for axis in range(rank) {
    if axis in axes { X = unsqueeze(X, axis) }
  }
  return X
}

fn Transpose(X, perm = none) { return X.T if perm == none else permute(X, perm) }

fn Expand(X, Sizes) {
  X, other = _aligned([X, full(_sizes(Sizes), false)])
  return broadcast_to(X, where(other, X, X).shape)
}

fn Tile(X, Repeats) {
  repeats = _sizes(Repeats)
  assert len(repeats) == X.ndim, "" + X + " needs one count for each axis, not " + repeats
  return tile(X, repeats)
}

fn DepthToSpace(X, blocksize, mode = "DCR") {
  _one_of(mode, ["DCR", "CRD"], "the mode")
  batch, channels, height, width = X.shape
  depth = channels // (blocksize * blocksize)
  if mode == "DCR" { X = permute(_reshape(X, [batch, blocksize, blocksize, depth, height, width]), 0, 3, 4, 1, 5, 2) }
  else { X = permute(_reshape(X, [batch, depth, blocksize, blocksize, height, width]), 0, 1, 4, 2, 5, 3) }
  return reshape(X, batch, depth, height * blocksize, width * blocksize)
}

fn SpaceToDepth(X, blocksize) {
  batch, channels, height, width = X.shape
  X = _reshape(X, [batch, channels, height // blocksize, blocksize, width // blocksize, blocksize])
  return reshape(permute(X, 0, 3, 5, 1, 2, 4), batch, channels * blocksize * blocksize, height // blocksize, width // blocksize)
}

# ---------------------------------------------------------------------------- Cutting and joining

# An index that counts from the end if it is negative. The ends of int64 stand for "all the way".
fn _position(index, length) {
  if _is_fixed(index) and abs(index * 1.0) > 2.0 ** 60 { index = int(sign(index * 1.0)) * 2 ** 60 }
  if _at_most(0, index) { return index }
  return index + length * (1 if _at_most(index, -1) else minimum(maximum(-index, 0), 1))
}

# Only the count becomes a size, so a slice that moves along an axis is prepared once.
fn _sliced_by_tensors(x, axis, start, end, step) {
  length, forward = x.shape[axis], i64(step) > 0
  fn clamped(index, low) { return clamp(where(i64(index) < 0, i64(index) + length, i64(index)), low, where(forward, length, length - 1)) }
  start, end = clamped(start, 0), clamped(end, where(forward, 0, -1))
  span = where(forward, end - start, start - end)
  count = _computed_size(where(span > 0, abs(quotient(span - 1, i64(step))) + 1, 0), length)
  return index_select(x, axis, start + _numbers(count) * i64(step))
}

fn _sliced(x, axis, start, end, step) {
  if _has_tensor([start, end, step]) { return _sliced_by_tensors(x, axis, start, end, step) }
  assert step != 0, "a step cannot be 0"
  length = x.shape[axis]
  start, end, step = _position(start, length), _position(end, length), _position(step, 0)
  if _at_most(0, step) {
    start = _greater(start, 0)
    span = _lesser(end, length) - start
  } else {
    start = _lesser(_greater(start, 0), length - 1)
    span = start - _greater(end, -1)
  }
  stride = maximum(step, -step)
  if span == length and stride == 1 and step == 1 { return x }
  return _strided(x, axis, start, _greater((span - 1) // stride + 1, 0), step)
}

fn Slice(X, starts, ends, axes = none) { return Slice_10(X, starts, ends, axes) }

fn Slice_10(X, Starts, Ends, Axes = none, Steps = none) {
  starts = _elements(Starts)
  axes = _axes_of(_or(Axes, range(len(starts))), X.ndim)
  for axis, start, end, step in zip(axes, starts, _elements(Ends), _elements(_or(Steps, [1] * len(starts)))) {
    X = _sliced(X, axis, start, end, step)
  }
  return X
}

fn _parts(x, axis, sizes) {
  parts, start = [], 0
  for size in sizes {
    _require(size, "the sizes " + sizes + " must not be negative")
    parts += [_part(x, axis, start, size)]
    start += size
  }
  _equated(start, x.shape[axis])
  return parts
}

fn Split(X, Sizes = none, axis = 0, split = none, num_outputs = none, outputs) {
  length, sizes = X.shape[axis], _sizes(_or(Sizes, split))
  if sizes == none and num_outputs == none { sizes = [length // outputs] * outputs }
  if sizes == none {
    size = (length + num_outputs - 1) // num_outputs
    sizes = [size] * (num_outputs - 1) + [length - size * (num_outputs - 1)]
  }
  assert len(sizes) == outputs, "there are " + len(sizes) + " parts for " + outputs + " outputs"
  return _parts(X, axis, sizes)
}

fn Concat(*Parts, axis) { return _concatenated(Parts, axis) }

fn _concatenated(parts, axis) {
  # PyTorch lets an empty vector join anything.
  others = [part for part in parts if part.shape != [0]]
  if len(others) > 0 { parts = others }
  return concat([_fit(part, _resized(parts[0].shape, axis, part.shape[axis])) for part in parts], axis)
}

# -------------------------------------------------------------------------------------- Padding

fn _filled(x, axis, before, after, value) {
  if not is_tensor(value) { return _padded(x, axis, before, after, value) }
  if _settled(value) == [0] { return _padded(x, axis, before, after) }
  return where(_padded(full(x.shape, true), axis, before, after), _padded(x, axis, before, after), value)
}

fn Pad(X, pads, mode = "constant", value = 0.0) { return _pad_axes(X, pads, value, none, mode) }
fn Pad_11(X, Pads, Value = none, Axes = none, mode = "constant") { return _pad_axes(X, _elements(Pads), _or(_scalar(Value), 0), Axes, mode) }

fn _padded_by_tensors(x, axis, before, after, value, mode) {
  whole, first = x.shape[axis], relu(-before)
  length, places = whole - first - relu(-after), _numbers(_computed_size(whole + before + after)) - relu(before)
  if mode == "constant" { return index_select(_filled(x, axis, 0, 1, value), axis, where((places >= 0) & (places < length), first + places, whole)) }
  mirrored = length - 1 - abs(places % maximum(2 * length - 2, 1) - (length - 1))
  return index_select(x, axis, first + (clamp(places, 0, length - 1) if mode == "edge" else places % length if mode == "wrap" else mirrored))
}

fn _pad_axes(x, pads, value, axes, mode) {
  _one_of(mode, ["constant", "reflect", "edge", "wrap"], "the mode")
  axes = _axes_of(_or(axes, range(x.ndim)), x.ndim)
  assert len(pads) == 2 * len(axes), "" + len(axes) + " axes cannot take the pads " + pads
  for axis, before, after in zip(axes, pads[:len(axes)], pads[len(axes):]) {
    if _has_tensor([before, after]) {
      x = _padded_by_tensors(x, axis, i64(before), i64(after), value, mode)
    } else if before != 0 or after != 0 {
      first, last = _greater(-before, 0), _greater(-after, 0)
      length = x.shape[axis] - first - last
      _require(length, "the pads " + pads + " remove more than all of " + x)
      x, before, after = _part(x, axis, first, length), _greater(before, 0), _greater(after, 0)
      if mode == "constant" { x = _filled(x, axis, before, after, value) }
      else { x = _extended(x, axis, before, after, mode) }
    }
  }
  return x
}

fn CenterCropPad(X, Sizes, axes = none) {
  axes = _axes_of(_or(axes, range(X.ndim)), X.ndim)
  for axis, size in zip(axes, _sizes(Sizes)) {
    length = X.shape[axis]
    kept = minimum(size, length)
    X = _padded(_part(X, axis, (length - kept) // 2, kept), axis, (size - kept) // 2, size - kept - (size - kept) // 2)
  }
  return X
}

fn Trilu(X, K = none, upper = 1) {
  diagonal, columns = _numbers(X.shape[-2])[:, none] + _or(_scalar(K), 0), _numbers(X.shape[-1])
  return where(columns >= diagonal if upper != 0 else columns <= diagonal, X, false)
}
