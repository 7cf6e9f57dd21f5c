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
    scales = _elements(scales)
    assert scales != none and len(scales) == len(lengths), "it needs a scale or a size for each of " + len(lengths) + " axes"
    scales = [scale if _is_fixed(scale) else f32(scale) for scale in scales]
    for scale in scales { assert is_tensor(scale) or scale > 0, "the scales " + scales + " must be above 0" }
    return [(length if _is_one(scale) else _size(i64(f32(length) * scale)), scale) for length, scale in zip(lengths, scales)]
  }
  if policy == "stretch" { return [(size, none) for size in _sizes(sizes)] }
  ratios = [f32(size) / length for size, length in zip(_elements(sizes), lengths)]
  scale = _elements(_joined(minimum if policy == "not_larger" else maximum, ratios))[0]
  return [(_size(i64(f32(length) * scale + 0.5)), scale) for length in lengths]
}

fn _is_one(scale) { return not is_tensor(scale) and scale == 1 }

# Whether scales round to no change at all, which leaves the elements as they are. With dynamic sizes that may be a tensor.
fn _keeps_its_shape(lengths, targets) {
  same = true
  for length, (size, scale) in zip(lengths, targets) {
    may_round_away = is_tensor(scale) or (scale != none and scale >= 1 and scale < 2)
    if size != length and (not may_round_away or _is_fixed(size - length)) { return false }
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
  # The width of the filter must be known.
  if antialias != 0 and mode != "nearest" { _known(Scales if Sizes == none or Sizes.size == 0 else Sizes) }
  targets = _resize_targets([X.shape[axis] for axis in axes], Scales, Sizes, keep_aspect_ratio_policy)
  unchanged = false if crops else _keeps_its_shape([X.shape[axis] for axis in axes], targets)
  if not is_tensor(unchanged) and unchanged { return X }
  # When an image grows, its last and largest pass then reads whole rows.
  for number, axis, target in reversed(zip(range(len(axes)), axes, targets)) {
    length, size, scale = [X.shape[axis]] + target
    if crops or size != length or not _is_one(_or(scale, 1)) {
      start, end = (tensor(Roi[number], dtype), tensor(Roi[number + len(axes)], dtype)) if crops else (0, 1)
      positions = _resize_positions(length, size, scale, transformation, start, end, dtype)
      if is_tensor(unchanged) { positions = where(unchanged, _numbers(size, dtype = dtype), positions) }
      if crops { inside = inside & _lying_along((positions >= 0) & (positions <= length - 1), axis, X.ndim) }
      if mode == "nearest" {
        places = where(scale < 1, ceil(positions), floor(positions)) if nearest_mode == none else _nearest(positions, nearest_mode)
        y = _at_edges(y, axis, places)
      } else {
        stretch = 1 if antialias == 0 else minimum(_number(f64(size) / length if scale == none else f64(scale)), 1.0)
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
  size = _sizes(Sizes)
  return affine_grid(_fit(Theta, [len(Theta), len(size) - 2, len(size) - 1]), size, align_corners != 0)
}

fn RoiAlign(X, Rois, Batches, mode = "avg", output_height = 1, output_width = 1, sampling_ratio = 0, spatial_scale = 1.0) {
  return RoiAlign_16(X, Rois, Batches, "output_half_pixel", mode, output_height, output_width, sampling_ratio, spatial_scale)
}

fn RoiAlign_16(X, Rois, Batches, coordinate_transformation_mode = "half_pixel", mode = "avg", output_height = 1, output_width = 1,
               sampling_ratio = 0, spatial_scale = 1.0) {
  _one_of(mode, ["avg", "max"], "the mode")
  _one_of(coordinate_transformation_mode, ["half_pixel", "output_half_pixel"], "coordinate_transformation_mode")
  centred, count = coordinate_transformation_mode == "half_pixel", len(Rois)
  corners = _wide(_fit(Rois, [count, 4])) * spatial_scale - (0.5 if centred else 0)
  # These are by column: across, and then down. With no ratio, a region has a sample for each pixel of a bin.
  bins = [output_width, output_height]
  extents = [corners[:, column + 2, none, none] - corners[:, column, none, none] for column in range(2)]
  if not centred { extents = [maximum(extent, 1) for extent in extents] }
  samples = [sampling_ratio if sampling_ratio > 0 else relu(ceil(extent / size)) for extent, size in zip(extents, bins)]
  most = [_computed_size(maximum(amax(i64(each)), 1)) if is_tensor(each) else each for each in samples]
  # Values have the axes [regions, bins down, samples down, bins across, samples across, channels], with 1 where they do not vary.
  fn spread(values, column) { return values[..., none, none, none] if column == 1 else values[:, none, none, ..., none] }
  fn along(column) {
    steps = _as(_numbers(bins[column])[:, none], corners) + (_as(_numbers(most[column]), corners) + 0.5) / maximum(samples[column], 1)
    return spread(corners[:, column, none, none] + steps * (extents[column] / bins[column]), column)
  }
  fn neighbours(positions, length) {
    return [(clamp(i64(spot), 0, length - 1), weight) for spot, weight in _neighbours(_within(positions, length), "linear")]
  }
  batch, channels, height, width = X.shape
  y, x, taps = along(1), along(0), []
  pixels = reshape(moveaxis(_wide(X), 1, -1), batch * height * width, channels)
  image = reshape(_in_range(_fit(Batches, [count]), batch), count, 1, 1, 1, 1, 1)
  for row, share in neighbours(y, height) {
    taps += [index_select(pixels, 0, ((image * height + row) * width + column)[..., 0]) * (share * weight) for column, weight in neighbours(x, width)]
  }
  values = where((y >= -1) & (y <= height) & (x >= -1) & (x <= width), _joined(add if mode == "avg" else maximum, taps), 0)
  if sampling_ratio > 0 and sampling_ratio <= 4 {
    # So few samples make too short a loop for a reduction.
    joined = _joined(add if mode == "avg" else maximum, [values[:, :, each // sampling_ratio, :, each % sampling_ratio] for each in range(sampling_ratio ** 2)])
    return _as(moveaxis(joined / sampling_ratio ** 2 if mode == "avg" else joined, -1, 1), X)
  }
  if sampling_ratio > 0 { return _as(moveaxis((mean if mode == "avg" else amax)(values, [2, 4]), -1, 1), X) }
  taken = spread(_numbers(most[0]) < samples[0], 0) & spread(_numbers(most[1]) < samples[1], 1)
  values, total = where(taken, values, 0 if mode == "avg" else -inf), (samples[0] * samples[1])[..., none]
  return _as(moveaxis(where(total > 0, sum(values, [2, 4]) / total if mode == "avg" else amax(values, [2, 4]), 0), -1, 1), X)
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
