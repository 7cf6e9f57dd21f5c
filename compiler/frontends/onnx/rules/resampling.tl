# Ops that read between the elements of a tensor.

# ----------------------------------------------------------------------------------------- Resize

# Where each of `size` results lies among `length` elements. With no `scale`, that is their ratio.
fn _resize_positions(length, size, scale, transformation, start, end, dtype) {
  x = _numbers(size, dtype = dtype)
  # The corners are those of the result as it is, as in PyTorch and ONNX Runtime, and not of length * scale.
  width = tensor(size, dtype)
  fn unscaled(y) { return y * length / size if scale == none else y / scale }
  if transformation == "asymmetric" { return unscaled(x) }
  if transformation == "tf_half_pixel_for_nn" { return unscaled(x + 0.5) }
  if transformation == "align_corners" { return where(width > 1, x * (length - 1) / (width - 1), 0) }
  if transformation == "tf_crop_and_resize" {
    return where(width > 1, start * (length - 1) + x * (end - start) * (length - 1) / (width - 1), (start + end) * (length - 1) / 2)
  }
  centred = unscaled(x + 0.5) - 0.5
  if transformation == "pytorch_half_pixel" { return where(tensor(size) > 1, centred, 0) }
  if transformation != "half_pixel_symmetric" or scale == none { return centred }
  return centred + length * (1 - width / (tensor(length, dtype) * scale)) / 2
}

fn _nearest(positions, rounding) {
  _one_of(rounding, ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"], "nearest_mode")
  if rounding in ["floor", "ceil"] { return floor(positions) if rounding == "floor" else ceil(positions) }
  return ceil(positions - 0.5) if rounding == "round_prefer_floor" else floor(positions + 0.5)
}

# The size and the scale along each axis.
fn _resize_targets(lengths, scales, sizes, policy) {
  _one_of(policy, ["stretch", "not_larger", "not_smaller"], "keep_aspect_ratio_policy")
  if sizes == none or sizes.size == 0 {
    scales = _known(scales)
    assert scales != none and len(scales) == len(lengths), "it needs a scale or a size for each of " + len(lengths) + " axes"
    for scale in scales { assert _is_fixed(scale) and scale > 0, "the scales " + scales + " must be fixed and above 0" }
    return [(length if scale == 1 else _number(i64(f32(length) * scale)), scale) for length, scale in zip(lengths, scales)]
  }
  if policy == "stretch" { return [(size, none) for size in _known(sizes)] }
  scale = _number(_joined(minimum if policy == "not_larger" else maximum, [f32(size) / length for size, length in zip(_known(sizes), lengths)]))
  return [(_number(i64(f32(length) * scale + 0.5)), scale) for length in lengths]
}

# Whether scales round to no change at all, which leaves the elements as they are. With dynamic sizes that may be a tensor.
fn _keeps_its_shape(lengths, targets) {
  same = true
  for length, (size, scale) in zip(lengths, targets) {
    if size != length and (scale == none or scale < 1 or scale >= 2 or _is_fixed(size - length)) { return false }
    if size != length { same = same & equal(size, length) }
  }
  return same
}

fn Resize_11(X, Roi = none, Scales = none, Sizes = none, antialias = 0, axes = none, coordinate_transformation_mode = "half_pixel",
             cubic_coeff_a = -0.75, exclude_outside = 0, extrapolation_value = 0.0, keep_aspect_ratio_policy = "stretch",
             mode = "nearest", nearest_mode = "round_prefer_floor") {
  transformation = coordinate_transformation_mode
  _one_of(mode, ["nearest", "linear", "cubic"], "the mode")
  _one_of(transformation, ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                           "tf_half_pixel_for_nn", "tf_crop_and_resize"], "coordinate_transformation_mode")
  crops, dtype = transformation == "tf_crop_and_resize", f64 if X.dtype == f64 else f32
  axes = _axes_of(_or(axes, range(X.ndim)), X.ndim)
  y, inside = X, tensor(true)
  targets = _resize_targets([X.shape[axis] for axis in axes], Scales, Sizes, keep_aspect_ratio_policy)
  unchanged = false if crops else _keeps_its_shape([X.shape[axis] for axis in axes], targets)
  if not is_tensor(unchanged) and unchanged { return X }
  for number, axis, target in zip(range(len(axes)), axes, targets) {
    length, size, scale = [X.shape[axis]] + target
    if crops or size != length or not (scale in [none, 1]) {
      start, end = (tensor(Roi[number], dtype), tensor(Roi[number + len(axes)], dtype)) if crops else (0, 1)
      positions = _resize_positions(length, size, scale, transformation, start, end, dtype)
      if is_tensor(unchanged) { positions = where(unchanged, _numbers(size, dtype = dtype), positions) }
      if crops { inside = inside & _lying_along((positions >= 0) & (positions <= length - 1), axis, X.ndim) }
      if mode == "nearest" {
        rounding = ("ceil" if scale < 1 else "floor") if nearest_mode == none else nearest_mode
        y = _at_edges(y, axis, _nearest(positions, rounding))
      } else {
        stretch = 1 if antialias == 0 else minimum(_or(scale, _number(f64(size) / length)), 1.0)
        y = _filtered(tensor(y, dtype), axis, positions, mode, cubic_coeff_a, stretch, exclude_outside != 0)
      }
    }
  }
  if crops { y = where(inside, y, _as(extrapolation_value, y)) }
  return _as(round(y) if is_floating_point(y) and not is_floating_point(X) else y, X)
}

# These round up where they shrink, and down where they grow.
fn Resize_10(X, Scales, mode = "nearest") {
  return Resize_11(X, none, Scales, coordinate_transformation_mode = "asymmetric", mode = mode, nearest_mode = none)
}

fn Upsample(X, Scales = none, mode = "nearest", scales = none) { return Resize_10(X, _or(Scales, scales), "linear" if mode == "bilinear" else mode) }

# -------------------------------------------------------------------------------- Sampling at points

fn GridSample(X, Grid, align_corners = 0, mode = "linear", padding_mode = "zeros") {
  grid = _fit(Grid, [len(X)] + Grid.shape[1:-1] + [X.ndim - 2])
  return _as(grid_sample(X, grid, "bi" + mode if mode in ["linear", "cubic"] else mode, padding_mode, align_corners != 0), X)
}

fn AffineGrid(Theta, Sizes, align_corners = 0) {
  size = _known(Sizes)
  return affine_grid(_fit(Theta, [len(Theta), len(size) - 2, len(size) - 1]), size, align_corners != 0)
}

fn RoiAlign(X, Rois, Batches, mode = "avg", output_height = 1, output_width = 1, sampling_ratio = 0, spatial_scale = 1.0) {
  return RoiAlign_16(X, Rois, Batches, "output_half_pixel", mode, output_height, output_width, sampling_ratio, spatial_scale)
}

fn RoiAlign_16(X, Rois, Batches, coordinate_transformation_mode = "half_pixel", mode = "avg", output_height = 1, output_width = 1,
               sampling_ratio = 0, spatial_scale = 1.0) {
  _one_of(mode, ["avg", "max"], "the mode")
  _one_of(coordinate_transformation_mode, ["half_pixel", "output_half_pixel"], "coordinate_transformation_mode")
  assert sampling_ratio > 0, "a sampling_ratio of 0, which varies with each region, is not supported"
  centred, count = coordinate_transformation_mode == "half_pixel", len(Rois)
  corners = _wide(_fit(Rois, [count, 4])) * spatial_scale - (0.5 if centred else 0)
  shape = [count, output_height, sampling_ratio, output_width, sampling_ratio]
  fn along(column, bins) {
    start, extent = corners[:, column, none], corners[:, column + 2, none] - corners[:, column, none]
    steps = (_numbers(bins * sampling_ratio, dtype = start.dtype) + 0.5) / (bins * sampling_ratio)
    positions = start + steps * (extent if centred else maximum(extent, 1))
    spread = reshape(positions, [count] + ([bins, sampling_ratio, 1, 1] if column == 1 else [1, 1, bins, sampling_ratio]))
    return reshape(broadcast_to(spread, shape), 1, 1, _product(shape))
  }
  batch, channels, height, width = X.shape
  y, x = along(1, output_height), along(0, output_width)
  image = _wide(_as(reshape(broadcast_to(reshape(_in_range(_fit(Batches, [count]), batch), count, 1, 1, 1, 1), shape), y.shape), y))
  # An image's number is one more position, at which nothing is interpolated.
  taps = _taps(swapaxes(X, 0, 1)[none], [image, _within(y, height), _within(x, width)], "linear", _unmoved)[::2]
  values = where((y >= -1) & (y <= height) & (x >= -1) & (x <= width), _joined(add if mode == "avg" else maximum, taps), 0)
  return _as(swapaxes((mean if mode == "avg" else amax)(reshape(values, [channels] + shape), [3, 5]), 0, 1), X)
}

fn DeformConv(X, W, Offset, B = none, Mask = none, dilations = none, group = 1, kernel_shape = none, offset_group = 1, pads = none,
              strides = none) {
  _check_kernel(W, kernel_shape)
  batch, channels, lengths, sizes, counts = len(X), X.shape[1], X.shape[2:], W.shape[2:], Offset.shape[2:]
  axes = _geometry(lengths, sizes, strides, dilations, pads, "NOTSET")
  rows, kernel, places = batch * offset_group, _product(sizes), _product(counts)
  offsets = _reshape(_wide(Offset), [rows, kernel, len(axes), places])
  points = []
  for number, axis in enumerate(axes) {
    size, step, gap, before, after = axis
    _equated(counts[number], (lengths[number] + before + after - _span(size, gap)) // step + 1)
    within = _numbers(kernel)[:, none] // _product(sizes[number + 1:]) % size * gap
    starts = _numbers(places) // _product(counts[number + 1:]) % counts[number] * step - before
    points += [reshape(offsets[:, :, number] + (within + starts), rows, 1, kernel * places)]
  }
  columns = _joined(add, _taps(_reshape(X, [rows, channels // offset_group] + lengths), points, "linear", _unmoved))
  if Mask != none { columns *= _reshape(Mask, [rows, 1, kernel * places]) }
  y = _reshape(_wide(W), [group, len(W) // group, -1]) @ _reshape(columns, [batch, group, channels // group * kernel, places])
  y = reshape(y, [batch, len(W)] + counts)
  return _as(y if B == none else y + _by_channel(B, y), X)
}
