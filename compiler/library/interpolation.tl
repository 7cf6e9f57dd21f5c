# Reading between the elements of an image. Every program sees these.

# --------------------------------------------------------------------------------------- Resampling

# The weight of an element that lies `distance` away. `a` shapes the cubic filter.
fn _tap_weight(distance, mode, a) {
  d = abs(distance)
  if mode == "linear" { return maximum(1 - d, 0) }
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0))
}

fn _at_edges(x, axis, places) { return index_select(x, axis, clamp(i64(places), 0, x.shape[axis] - 1)) }

# Reads one axis at these positions. A `stretch` below 1 widens the filter, against aliasing.
fn _filtered(x, axis, positions, mode, a, stretch, exclude_outside) {
  first = int(floor((-1 if mode == "linear" else -2) / stretch)) + 1
  assert first > -4096, "the scale " + stretch + " is too small to filter"
  places = [floor(positions) + offset for offset in range(first, 2 - first)]
  weights = [_tap_weight((place - positions) * stretch, mode, a) for place in places]
  if exclude_outside { weights = [where((place >= 0) & (place < x.shape[axis]), weight, 0) for place, weight in zip(places, weights)] }
  if exclude_outside or stretch != 1 {
    total = _total(weights)
    weights = [weight / total for weight in weights]
  }
  return _total([_at_edges(x, axis, place) * _lying_along(weight, axis, x.ndim) for place, weight in zip(places, weights)])
}

# floor(length * scale). A size that only a run knows needs the scale as a fraction.
fn _scaled_length(length, scale) {
  assert scale > 0, "a scale_factor must be above 0, not " + scale
  if _is_fixed(length) { return int(floor(length * scale * 1.0)) }
  for denominator in range(1, 1025) {
    numerator = round(scale * denominator * 1.0)
    if numerator / denominator == scale { return length * int(numerator) // denominator }
  }
  assert false, "the size " + length + " cannot be scaled by " + scale + "; give a size, or a simpler fraction"
}

# The filter that a mode of PyTorch's names, for an image of `count` axes.
fn _filter_of(mode, count) {
  _one_of(mode, ["nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"], "the mode")
  needed = 1 if mode == "linear" else 2 if mode in ["bilinear", "bicubic"] else 3 if mode == "trilinear" else count
  assert needed == count, "the mode \"" + mode + "\" needs a batch, channels and " + needed + " more axes, not " + count
  return "cubic" if mode == "bicubic" else "linear" if mode in ["bilinear", "trilinear"] else mode
}

fn _resampled(x, axis, size, scale, filter, align_corners, antialias) {
  length = x.shape[axis]
  if size == length and (scale in [none, 1] or filter == "linear") { return x }
  if filter == "area" { return _adapted(x, axis, size, true) }
  step = length / size if scale == none else 1 / scale
  if filter in ["nearest", "nearest-exact"] {
    # In f32, so that a position on the border between two elements falls as it does in PyTorch.
    return _at_edges(x, axis, (_numbers(size, f32) + (0 if filter == "nearest" else 0.5)) * step)
  }
  places = _numbers(size, x.dtype)
  positions = places * (length - 1) / maximum(size - 1, 1) if align_corners else (places + 0.5) * step - 0.5
  if not antialias { return _filtered(x, axis, positions, filter, -0.75, 1, false) }
  assert not is_tensor(step), "antialias needs a scale_factor, or sizes that are known when compiling"
  return _filtered(x, axis, positions, filter, -0.5, minimum(1 / step, 1.0), true)
}

## Resizes the axes after the batch and the channels, to a `size` or by a `scale_factor`. Each is one number, or one for each
## axis. The mode is `"nearest"`, `"nearest-exact"`, `"area"`, `"linear"`, `"bilinear"`, `"trilinear"` or `"bicubic"`, as in
## PyTorch. `antialias` widens the filter when an image shrinks, as Pillow does.
fn interpolate(x, size = none, scale_factor = none, mode = "nearest", align_corners = false, antialias = false) {
  assert x.ndim >= 3, "expected [batch, channels, lengths...], found " + x
  assert size != none or scale_factor != none, "give a size or a scale_factor"
  filter = _filter_of(mode, x.ndim - 2)
  assert filter in ["linear", "cubic"] or not (align_corners or antialias), "align_corners and antialias need a linear or cubic mode"
  assert not (align_corners and antialias), "align_corners and antialias cannot be used together"
  y = x if filter in ["nearest", "nearest-exact"] else _wide(_float(x))
  for axis, own, scale in reversed(zip(range(2, x.ndim), _each_axis(size, x.ndim - 2), _each_axis(scale_factor, x.ndim - 2))) {
    own = _scaled_length(x.shape[axis], scale) if own == none else own
    assert own > 0, "the size " + own + " must be above 0"
    y = _resampled(y, axis, own, scale, filter, align_corners, antialias)
  }
  return _rounded_like(y, x)
}

# The elements around each position, and their weights. At a whole position the slope is that towards the next element.
fn _neighbours(positions, mode) {
  if mode == "nearest" { return [(round(positions), 1)] }
  below = floor(positions)
  if mode == "linear" { return [(below, 1 - (positions - below)), (below + 1, positions - below)] }
  return [(below + offset, _tap_weight(below + offset - positions, mode, -0.75)) for offset in [-1, 0, 1, 2]]
}

# The weighted elements around each point. x is [batch, channels, lengths...], and `points` has one [batch, 1, count] of
# positions for each length. place(position, length) moves an element's position inside; any that stay outside are 0.
fn _taps(x, points, mode, place) {
  taps = [(0, 1, true)]
  for positions, length in zip(points, x.shape[2:]) {
    more = []
    for spot, weight in _neighbours(positions, mode) {
      moved = place(spot, length)
      more += [(tap[0] * length + clamp(i64(moved), 0, length - 1), tap[1] * weight, (moved >= 0) & (moved < length) & tap[2]) for tap in taps]
    }
    taps = more
  }
  rows = reshape(_wide(x), x.shape[:2] + [_product(x.shape[2:])])
  return [where(inside, _gather(rows, 2, index) * weight, 0) for index, weight, inside in taps]
}

fn _unmoved(position, length) { return position }
fn _within(position, length) { return where((position > 0) & (position < length - 1), position, detach(clamp(position, 0, length - 1))) }

## Reads `x`, which is `[batch, channels, lengths...]`, at the points of `grid`, which is `[batch, sizes..., coordinates]`.
## Coordinates run from -1 to 1, and start with the last axis. The mode is `"bilinear"`, `"nearest"` or `"bicubic"`. Outside the
## image, `padding_mode` is `"zeros"`, `"border"` or `"reflection"`.
fn grid_sample(x, grid, mode = "bilinear", padding_mode = "zeros", align_corners = false) {
  _one_of(mode, ["nearest", "bilinear", "bicubic"], "the mode")
  _one_of(padding_mode, ["zeros", "border", "reflection"], "padding_mode")
  lengths, shape = x.shape[2:], grid.shape[1:-1]
  assert x.ndim >= 3 and grid.shape == [len(x)] + shape + [len(lengths)], "the grid " + grid + " does not hold points of " + x
  fn reflected(position, length) {
    low, span = (0, maximum(length - 1, 1)) if align_corners else (-0.5, length)
    return _within(low + span - abs((position - low) % (2 * span) - span), length)
  }
  place = _unmoved if padding_mode == "zeros" else _within if padding_mode == "border" else reflected
  grid = reshape(_wide(grid), len(x), 1, _product(shape), len(lengths))
  points = []
  for axis, length in enumerate(lengths) {
    unit = grid[..., len(lengths) - 1 - axis] + 1
    positions = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
    points += [positions if mode == "bicubic" else place(positions, length)]
  }
  taps = _taps(x, points, "linear" if mode == "bilinear" else "cubic" if mode == "bicubic" else mode, place)
  return _rounded_like(reshape(_total(taps), x.shape[:2] + shape), x)
}

## The grid for `grid_sample` that applies an affine map to each image. `theta` is `[batch, 2, 3]`, or `[batch, 3, 4]` for volumes,
## and `size` is the shape of the result of the sampling.
fn affine_grid(theta, size, align_corners = false) {
  lengths = size[2:]
  assert theta.shape[1:] == [len(lengths), len(lengths) + 1], "" + theta + " does not hold affine maps for the size " + size
  maps = reshape(_wide(_float(theta)), [len(theta)] + [1] * len(lengths) + theta.shape[1:])
  grid = maps[..., -1]
  for axis, length in enumerate(lengths) {
    steps = _numbers(length, maps.dtype) * 2
    steps = steps / maximum(length - 1, 1) - 1 if align_corners else (steps + 1) / length - 1
    grid += maps[..., len(lengths) - 1 - axis] * _lying_along(steps, axis + 1, grid.ndim)
  }
  return _rounded_like(grid, theta)
}
