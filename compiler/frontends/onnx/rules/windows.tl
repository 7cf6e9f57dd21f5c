# Convolution and pooling, along any number of axes. As in the library, the work is done with channels last.

# For each axis: the window's size, step and dilation, and the padding before and after.
fn _geometry(lengths, sizes, strides, dilations, pads, auto_pad) {
  _one_of(auto_pad, ["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"], "auto_pad")
  count = len(lengths)
  strides, dilations, pads = _or(strides, [1] * count), _or(dilations, [1] * count), _or(pads, [0] * (2 * count))
  assert count > 0 and [len(sizes), len(strides), len(dilations), len(pads)] == [count, count, count, 2 * count], (
    "the kernel " + sizes + ", strides " + strides + ", dilations " + dilations + " and pads " + pads + " do not suit the sizes " + lengths)
  axes = []
  for length, size, step, gap, before, after in zip(lengths, sizes, strides, dilations, pads[:count], pads[count:]) {
    assert step > 0 and gap > 0, "strides and dilations must be at least 1"
    if auto_pad == "VALID" { before, after = 0, 0 }
    if auto_pad in ["SAME_UPPER", "SAME_LOWER"] {
      before, after = _halves(_greater((length - 1) // step * step + _span(size, gap) - length, 0), auto_pad)
    }
    axes += [(size, step, gap, before, after)]
  }
  return axes
}

fn _halves(total, auto_pad) { return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2) }

# ------------------------------------------------------------------------------------ Convolution

fn _check_kernel(weight, kernel_shape) {
  assert kernel_shape in [none, weight.shape[2:]], "the kernel_shape " + kernel_shape + " is not that of " + weight
}

fn Conv(X, W, B = none, auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none, strides = none) {
  _check_kernel(W, kernel_shape)
  axes = _geometry(X.shape[2:], W.shape[2:], strides, dilations, pads, auto_pad)
  X = X if _is_fixed(X.shape[1]) else _with_channels(X, W.shape[1] * group)
  return _from_last(_convolved(_to_last(_autocast(X)), _to_last(_autocast(W)), axes, group), B)
}

fn ConvTranspose(X, W, B = none, auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, output_padding = none,
                 output_shape = none, pads = none, strides = none) {
  _check_kernel(W, kernel_shape)
  lengths, axes, sizes = X.shape[2:], [], []
  geometry = _geometry(lengths, W.shape[2:], strides, dilations, pads, auto_pad)
  wanted = [none] * len(lengths) if output_shape == none else output_shape[-len(lengths):]
  for length, axis, extra, size in zip(lengths, geometry, _or(output_padding, [0] * len(lengths)), wanted) {
    width, step, gap, before, after = axis
    whole = (length - 1) * step + _span(width, gap) + extra
    if size == none and auto_pad in ["SAME_UPPER", "SAME_LOWER"] { size = length * step }
    if size != none { before = _halves(maximum(whole - size, 0), auto_pad)[0] }
    axes += [(width, step, gap, before, after)]
    sizes += [_or(size, whole - before - after)]
  }
  x = _to_last(_autocast(_with_channels(X, len(W))))
  return _from_last(_deconvolved(x, _to_last(_autocast(W)), axes, sizes, group), B)
}

fn Col2Im(X, Image, Block, dilations = none, pads = none, strides = none) {
  lengths, sizes = _sizes(Image), _known(Block)
  axes = _geometry(lengths, sizes, strides, dilations, pads, "NOTSET")
  padded = [length + axis[3] + axis[4] for length, axis in zip(lengths, axes)]
  counts = [(length - _span(axis[0], axis[2])) // axis[1] + 1 for length, axis in zip(padded, axes)]
  y = _reshape(X.mT, [len(X)] + counts + [X.shape[1] // _product(sizes)] + sizes)
  for number in reversed(range(len(axes))) {
    size, step, gap, before, after = axes[number]
    y = _cropped(_fold(y, number + 1, padded[number], step, gap), number + 1, before, lengths[number])
  }
  return _from_last(y)
}

# ---------------------------------------------------------------------------------------- Pooling

# [batch, windows..., channels, elements of a window]. With ceil_mode, a last window may overhang the padding.
fn _pooled(x, axes, ceil_mode, margin_value, overhang_value) {
  x = pad(_to_last(x), [(0, 0)] + [axis[3:] for axis in axes] + [(0, 0)], margin_value)
  for number, axis in enumerate(axes) {
    size, step, gap, before, after = axis
    # No window may start after the last element.
    overhang = 0 if ceil_mode == 0 else minimum(step - 1, _span(size, gap) - 1 - after)
    x = _window(_pad_axes(x, [0, overhang], overhang_value, [number + 1], "constant"), number + 1, size, step, gap)
  }
  return reshape(x, x.shape[:-len(axes)] + [_product(x.shape[-len(axes):])])
}

# Along up to three axes, pooling reaches the tape whole.
fn _pools_whole(axes) { return len(axes) <= 3 and [axis for axis in axes if _is_fixed(axis[3]) and _is_fixed(axis[4]) and minimum(axis[3], axis[4]) < 0] == [] }

fn _pooled_whole(op, x, axes, ceil_mode, counts_padding = false) {
  if len(axes) == 1 { return _pooled_whole(op, _from_last(_to_last(x)[:, none]), [(1, 1, 1, 0, 0)] + axes, ceil_mode, counts_padding)[:, 0] }
  if len(axes) == 3 {
    # First each plane, and then across the planes. Means are rounded only once.
    planes = flatten(_to_last(x if op == "max_pool" else _wide(x)), 0, 1)
    planes = _pooled_whole(op, _from_last(planes), axes[1:], ceil_mode, counts_padding)
    stacked = reshape(planes, len(x), x.shape[2], planes.shape[1] * planes.shape[2], x.shape[1])
    y = _pooled_whole(op, _from_last(stacked), [axes[0], (1, 1, 1, 0, 0)], ceil_mode, counts_padding)
    return _as(reshape(y, y.shape[:2] + planes.shape[1:]), x)
  }
  return _pool(op, _to_last(x), axes, _pooled(x, axes, ceil_mode, 0, 0).shape[1:3], counts_padding)
}

# As in PyTorch, the first of equal elements takes all of the gradient.
fn _largest(runs) {
  fn to_the_first(g, y, runs) { return where(_numbers(runs.shape[-1]) == argmax(runs, -1, true), g[..., none], false) }
  return custom_gradient(fn(runs) { return amax(runs, -1) }, to_the_first, runs)
}

fn MaxPool(X, kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, dilations = none, pads = none, storage_order = 0, strides = none, outputs) {
  axes = _geometry(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
  runs = _pooled(X, axes, ceil_mode, -inf, -inf)
  # Only floats have pooling kernels, and any float holds a byte exactly.
  pooled = f32(X) if X.dtype in [i8, u8] else X
  y = _as(_pooled_whole("max_pool", pooled, axes, ceil_mode), X) if _pools_whole(axes) else _largest(runs)
  if outputs == 1 { return _from_last(y) }
  order = range(X.ndim) if storage_order == 0 else [0, 1] + range(X.ndim - 1, 1, -1)
  places = _pooled(permute(reshape(_numbers(X.size), permute(X, order).shape), order), axes, ceil_mode, -1, -1)
  first = argmax((places >= 0) & ((runs == y[..., none]) | isnan(runs)), -1, true)
  return _from_last(y), _from_last(_gather(places, -1, first)[..., 0])
}

fn AveragePool(X, kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, count_include_pad = 0, dilations = none, pads = none, strides = none) {
  axes = _geometry(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
  if _pools_whole(axes) { return _from_last(_pooled_whole("average_pool", X, axes, ceil_mode, count_include_pad != 0)) }
  counts = _product(kernel_shape)
  if ceil_mode != 0 or (count_include_pad == 0 and [axis for axis in axes if axis[3:] != [0, 0]] != []) {
    counts = sum(_pooled(ones([1, 1] + X.shape[2:]), axes, ceil_mode, 1 if count_include_pad != 0 else 0, 0), -1)
  }
  return _from_last(_as(sum(_pooled(_wide(X), axes, ceil_mode, 0, 0), -1) / counts, X))
}

fn LpPool(X, kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, dilations = none, p = 2, pads = none, strides = none) {
  axes = _geometry(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
  return _from_last(_as(sum(_pooled(abs(_wide(X)) ** p, axes, ceil_mode, 0, 0), -1) ** (1 / p), X))
}

fn GlobalAveragePool(X) { return mean(X, range(2, X.ndim), true) }
fn GlobalMaxPool(X) { return amax(X, range(2, X.ndim), true) }
fn GlobalLpPool(X, p = 2) { return _as(sum(abs(_wide(X)) ** p, range(2, X.ndim), true) ** (1 / p), X) }

# The indices count in the result's shape, as those of the MaxPool that it undoes did.
fn MaxUnpool(X, Indices, Sizes = none, kernel_shape, pads = none, strides = none) {
  axes = _geometry(X.shape[2:], kernel_shape, strides, none, pads, "NOTSET")
  shape = _or(_sizes(Sizes), X.shape[:2] + [(length - 1) * axis[1] + axis[0] - axis[3] - axis[4] for length, axis in zip(X.shape[2:], axes)])
  assert len(shape) == X.ndim, "the output_shape " + shape + " must have the rank of " + X
  return reshape(_scatter_last(zeros(_product(shape), dtype = X.dtype), 0, reshape(_fit(Indices, X.shape), X.size), reshape(X, X.size)), shape)
}
