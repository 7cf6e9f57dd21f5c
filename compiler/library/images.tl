# Convolution and pooling. Every program sees these. Channels are axis 1, as in PyTorch; the work is done with
# channels last, and a chain of such layers stays that way in memory.

# -------------------------------------------------------------------------------------- Convolution

fn _pair(value) { return _each_axis(value, 2) }

fn _channels_last(x) {
  assert x.ndim == 4, "expected [batch, channels, height, width], found " + x
  return permute(x, 0, 2, 3, 1)
}

fn _channels_first(x) { return permute(x, 0, 3, 1, 2) }
fn _biased(y, bias) { return _channels_first(y if bias == none else y + _autocast(bias)) }

# A sequence is an image of height 1. That axis comes and goes with the channels last, so that they stay there.
fn _as_image(x) {
  assert x.ndim == 3, "expected [batch, channels, length], found " + x
  return _from_last(_to_last(x)[:, none])
}

fn _as_sequence(y) { return _from_last(_to_last(y)[:, 0]) }

# With channels last. `numbers` are two strides, two paddings, two dilations and the groups.
fn _convolve(x, weight, numbers, transposed_shape = none) {
  return _composite("convolution" if transposed_shape == none else "convolution_input_gradient", [x, weight],
                    ["strides", numbers[:2]], ["paddings", numbers[2:4]], ["dilations", numbers[4:-1]],
                    ["groups", numbers[-1]], ["shape", transposed_shape])[0]
}

## Convolves `[batch, channels, height, width]` with `[outputs, channels / groups, height, width]`. A stride, padding or
## dilation is one number, or one for each axis. `padding` may also be `"same"` or `"valid"`.
fn conv2d(x, weight, bias = none, stride = 1, padding = 0, dilation = 1, groups = 1) {
  x, weight = _channels_last(_autocast(x)), _channels_last(_autocast(weight))
  if padding == "valid" { padding = 0 }
  if padding == "same" {
    assert _pair(stride) == [1, 1], "padding = \"same\" needs a stride of 1"
    spans = [(size - 1) * gap for size, gap in zip(weight.shape[1:3], _pair(dilation))]
    x = pad(x, [(0, 0), (0, spans[0] % 2), (0, spans[1] % 2), (0, 0)])
    padding = [span // 2 for span in spans]
  }
  return _biased(_convolve(x, weight, _pair(stride) + _pair(padding) + _pair(dilation) + [groups]), bias)
}

## The transpose of `conv2d`. The weight is `[channels, outputs / groups, height, width]`.
fn conv_transpose2d(x, weight, bias = none, stride = 1, padding = 0, output_padding = 0, groups = 1, dilation = 1) {
  x, weight = _channels_last(_autocast(x)), _channels_last(_autocast(weight))
  sizes = [(length - 1) * step - 2 * margin + gap * (size - 1) + extra + 1
           for length, step, margin, gap, size, extra
           in zip(x.shape[1:3], _pair(stride), _pair(padding), _pair(dilation), weight.shape[1:3], _pair(output_padding))]
  numbers = _pair(stride) + _pair(padding) + _pair(dilation) + [groups]
  return _biased(_convolve(x, weight, numbers, [len(x)] + sizes + [weight.shape[3] * groups]), bias)
}

## `conv2d` for `[batch, channels, length]`.
fn conv1d(x, weight, bias = none, stride = 1, padding = 0, dilation = 1, groups = 1) {
  padding = padding if padding in ["same", "valid"] else [0, padding]
  return _as_sequence(conv2d(_as_image(x), _as_image(weight), bias, [1, stride], padding, [1, dilation], groups))
}

## `conv_transpose2d` for `[batch, channels, length]`.
fn conv_transpose1d(x, weight, bias = none, stride = 1, padding = 0, output_padding = 0, groups = 1, dilation = 1) {
  return _as_sequence(conv_transpose2d(_as_image(x), _as_image(weight), bias, [1, stride], [0, padding], [0, output_padding], groups,
                                       [1, dilation]))
}

fn _span(size, gap) { return (size - 1) * gap + 1 }
fn _to_last(x) { return moveaxis(x, 1, -1) }
fn _from_last(y, bias = none) { return moveaxis(y if bias == none else y + _autocast(bias), -1, 1) }

# `count` elements from `start`, with zeros for those that lie outside.
fn _cropped(x, axis, start, count) {
  assert count >= 0, "the padding removes more than all of " + x
  before = maximum(-start, 0)
  return _strided(_padded(x, axis, before, maximum(start + count - x.shape[axis], 0)), axis, start + before, count, 1)
}

# Along any number of axes, with channels last. Each of `axes` is a window's size, step and dilation, and the padding before
# and after.
fn _convolved(x, weight, axes, groups) {
  if len(axes) == 1 { return _convolved(x[:, none], weight[:, none], [(1, 1, 1, 0, 0)] + axes, groups)[:, 0] }
  if len(axes) > 2 {
    # The windows along the first axis join the batch, and their elements the channels.
    size, step, gap, before, after = axes[0]
    runs = _window(_padded(x, 1, before, after), 1, size, step, gap)
    images = reshape(runs, [len(x) * runs.shape[1]] + x.shape[2:-1] + [x.shape[-1] * size])
    y = _convolved(images, flatten(moveaxis(weight, 1, -1), -2), axes[1:], groups)
    return reshape(y, runs.shape[:2] + y.shape[1:])
  }
  margins = [minimum(axis[3], axis[4]) if _is_fixed(axis[3]) and _is_fixed(axis[4]) else 0 for axis in axes]
  x = pad(x, [(0, 0)] + [(axis[3] - margin, axis[4] - margin) for axis, margin in zip(axes, margins)] + [(0, 0)])
  return _convolve(x, weight, [axis[1] for axis in axes] + margins + [axis[2] for axis in axes] + [groups])
}

# Its transpose. The result has the lengths `sizes`, and lacks each axis's padding.
fn _deconvolved(x, weight, axes, sizes, groups) {
  if len(axes) == 1 { return _deconvolved(x[:, none], weight[:, none], [(1, 1, 1, 0, 0)] + axes, [1] + sizes, groups)[:, 0] }
  if len(axes) > 2 {
    size, step, gap, before, after = axes[0]
    images = reshape(x, [len(x) * x.shape[1]] + x.shape[2:])
    y = _deconvolved(images, flatten(moveaxis(weight, 1, -1), -2), axes[1:], sizes[1:], groups)
    runs = reshape(y, x.shape[:2] + y.shape[1:-1] + [y.shape[-1] // size, size])
    return _cropped(_fold(runs, 1, (x.shape[1] - 1) * step + _span(size, gap), step, gap), 1, before, sizes[0])
  }
  whole = [(length - 1) * axis[1] + _span(axis[0], axis[2]) for length, axis in zip(x.shape[1:3], axes)]
  y = _convolve(x, weight, [axis[1] for axis in axes] + [0, 0] + [axis[2] for axis in axes] + [groups],
                [len(x)] + whole + [weight.shape[3] * groups])
  return _cropped(_cropped(y, 1, axes[0][3], sizes[0]), 2, axes[1][3], sizes[1])
}

fn _volume(x) {
  assert x.ndim == 5, "expected [batch, channels, depth, height, width], found " + x
  return x
}

## `conv2d` for `[batch, channels, depth, height, width]`. It runs as one `conv2d` over windows of the depth.
fn conv3d(x, weight, bias = none, stride = 1, padding = 0, dilation = 1, groups = 1) {
  sizes, steps, gaps = _volume(weight).shape[2:], _each_axis(stride, 3), _each_axis(dilation, 3)
  assert padding != "same" or steps == [1, 1, 1], "padding = \"same\" needs a stride of 1"
  totals = ([_span(size, gap) - 1 for size, gap in zip(sizes, gaps)] if padding == "same"
            else [2 * margin for margin in _each_axis(0 if padding == "valid" else padding, 3)])
  axes = zip(sizes, steps, gaps, [total // 2 for total in totals], [total - total // 2 for total in totals])
  return _from_last(_convolved(_to_last(_autocast(_volume(x))), _to_last(_autocast(weight)), axes, groups), bias)
}

## `conv_transpose2d` for `[batch, channels, depth, height, width]`.
fn conv_transpose3d(x, weight, bias = none, stride = 1, padding = 0, output_padding = 0, groups = 1, dilation = 1) {
  axes = zip(_volume(weight).shape[2:], _each_axis(stride, 3), _each_axis(dilation, 3), _each_axis(padding, 3), _each_axis(padding, 3))
  sizes = [(length - 1) * step + _span(size, gap) - before - after + extra
           for length, (size, step, gap, before, after), extra in zip(_volume(x).shape[2:], axes, _each_axis(output_padding, 3))]
  return _from_last(_deconvolved(_to_last(_autocast(x)), _to_last(_autocast(weight)), axes, sizes, groups), bias)
}

# [batch, rows, columns, channels, kernel height, kernel width]. With `ceil_mode`, a last window may overhang.
fn _patches(x, kernel_size, stride, padding, dilation, ceil_mode) {
  x = pad(_channels_last(x), [(0, 0)] + [(margin, margin) for margin in _pair(padding)] + [(0, 0)])
  for axis, size, step, margin, gap in zip([1, 2], _pair(kernel_size), _pair(stride), _pair(padding), _pair(dilation)) {
    length, span = x.shape[axis] - 2 * margin, gap * (size - 1) + 1
    assert length != 0, "an image must have a height and a width of 1 or more"
    if ceil_mode {
      last = minimum((length + 2 * margin - span + step - 1) // step, (length + margin - 1) // step)
      x = pad(x, _resized([(0, 0)] * x.ndim, axis, (0, maximum(last * step + span - length - 2 * margin, 0))))
    }
    x = _window(x, axis, size, step, gap)
  }
  return x
}

## PyTorch's `F.unfold`. It gives an image's patches as `[batch, channels * kernel height * kernel width, patches]`.
fn im2col(x, kernel_size, dilation = 1, padding = 0, stride = 1) {
  return flatten(flatten(_patches(x, kernel_size, stride, padding, dilation, false), 3), 1, 2).mT
}

## PyTorch's `F.fold`. It sums such patches back into an image.
fn col2im(x, output_size, kernel_size, dilation = 1, padding = 0, stride = 1) {
  size, gap, margin, step = _pair(kernel_size), _pair(dilation), _pair(padding), _pair(stride)
  padded = [_pair(output_size)[axis] + 2 * margin[axis] for axis in [0, 1]]
  counts = [(padded[axis] - gap[axis] * (size[axis] - 1) - 1) // step[axis] + 1 for axis in [0, 1]]
  y = reshape(x.mT, [len(x)] + counts + [x.shape[1] // (size[0] * size[1])] + size)
  for axis in [1, 0] { y = _fold(y, axis + 1, padded[axis], step[axis], gap[axis]) }
  return _channels_first(y[:, margin[0]:padded[0] - margin[0], margin[1]:padded[1] - margin[1]])
}

# ------------------------------------------------------------------------------------------ Pooling

# With channels last. `axes` give a window's size, step and dilation, and the padding before and after, for the height and
# the width. `windows` are how many there are along each. `counts_padding` is for an average.
fn _pool(op, x, axes, windows, counts_padding = false) {
  size, step, gap, before, after = zip(axes[0], axes[1])
  return _composite(op, [x], ["length", x.shape[1:3]], ["windows", windows], ["window", size], ["stride", step], ["dilation", gap],
                    ["padding", before], ["counted_before", before if counts_padding else none],
                    ["counted_after", after if counts_padding else none])[0]
}

fn _pool2d(op, x, kernel_size, stride, padding, dilation, ceil_mode, counts_padding = false) {
  stride = kernel_size if stride == none else stride
  windows = _patches(x, kernel_size, stride, padding, dilation, ceil_mode).shape[1:3]
  axes = zip(_pair(kernel_size), _pair(stride), _pair(dilation), _pair(padding), _pair(padding))
  return _channels_first(_pool(op, _channels_last(x), axes, windows, counts_padding))
}

## The largest element of each window. The stride is the window's size, unless it is given.
fn max_pool2d(x, kernel_size, stride = none, padding = 0, dilation = 1, ceil_mode = false) {
  return _pool2d("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode)
}

## The mean of each window.
fn avg_pool2d(x, kernel_size, stride = none, padding = 0, ceil_mode = false, count_include_pad = true) {
  return _rounded_like(_pool2d("average_pool", _float(x), kernel_size, stride, padding, 1, ceil_mode, count_include_pad), x)
}

## `max_pool2d` for `[batch, channels, length]`.
fn max_pool1d(x, kernel_size, stride = none, padding = 0, dilation = 1, ceil_mode = false) {
  stride = kernel_size if stride == none else stride
  return _as_sequence(max_pool2d(_as_image(x), [1, kernel_size], [1, stride], [0, padding], [1, dilation], ceil_mode))
}

## `avg_pool2d` for `[batch, channels, length]`.
fn avg_pool1d(x, kernel_size, stride = none, padding = 0, ceil_mode = false, count_include_pad = true) {
  stride = kernel_size if stride == none else stride
  return _as_sequence(avg_pool2d(_as_image(x), [1, kernel_size], [1, stride], [0, padding], ceil_mode, count_include_pad))
}

# Pools each slice of the depth, and then the depth. pool(x, size, step, margin, gap) is given two of each.
fn _pool3d(pool, x, kernel_size, stride, padding, dilation) {
  size, step, margin, gap = [_each_axis(each, 3) for each in [kernel_size, kernel_size if stride == none else stride, padding, dilation]]
  slices = pool(flatten(_volume(x), 1, 2), size[1:], step[1:], margin[1:], gap[1:])
  y = pool(reshape(slices, x.shape[:3] + [_product(slices.shape[2:])]), [size[0], 1], [step[0], 1], [margin[0], 0], [gap[0], 1])
  return reshape(y, y.shape[:3] + slices.shape[2:])
}

## `max_pool2d` for `[batch, channels, depth, height, width]`.
fn max_pool3d(x, kernel_size, stride = none, padding = 0, dilation = 1, ceil_mode = false) {
  fn pool(x, size, step, margin, gap) { return max_pool2d(x, size, step, margin, gap, ceil_mode) }
  return _pool3d(pool, x, kernel_size, stride, padding, dilation)
}

## `avg_pool2d` for `[batch, channels, depth, height, width]`.
fn avg_pool3d(x, kernel_size, stride = none, padding = 0, ceil_mode = false, count_include_pad = true) {
  fn pool(x, size, step, margin, gap) { return avg_pool2d(x, size, step, margin, ceil_mode, count_include_pad) }
  return _rounded_like(_pool3d(pool, _wide(x), kernel_size, stride, padding, 1), x)
}

# A row of places for each of `size` windows, and a column of their ends. A row may go on past its end.
fn _adaptive_windows(length, size) {
  numbers = _numbers(size)[:, none]
  return numbers * length // size + _numbers((length + size - 1) // size + 1), ((numbers + 1) * length + size - 1) // size
}

# Result i of `size` covers the elements from floor(i * length / size) up to ceil((i + 1) * length / size).
fn _adapted(x, axis, size, averages) {
  length = x.shape[axis]
  assert length > 0 and size > 0, "the input " + x + " and the output size " + size + " must not be empty"
  if size == 1 or (_is_fixed(length) and _is_fixed(size) and length % size == 0) {
    return (mean if averages else max)(reshape(x, x.shape[:axis] + [size, length // size] + x.shape[axis + 1:]), axis + 1)
  }
  places, ends = _adaptive_windows(length, size)
  runs = index_select(x, axis, minimum(places, ends - 1))
  if not averages { return max(runs, axis + 1) }
  inside = reshape(places < ends, places.shape + [1] * (x.ndim - 1 - axis))
  return sum(where(inside, runs, 0), axis + 1) / _lying_along(ends[:, 0] - places[:, 0], axis, x.ndim)
}

fn _adaptive_pool(x, output_size, count, averages) {
  assert x.ndim in [count + 1, count + 2], "expected channels and " + count + " more axes, found " + x
  y = _wide(_float(x)) if averages else x
  axes, sizes = range(x.ndim - count, x.ndim), _each_axis(output_size, count)
  if averages and sizes == [1] * count {
    assert _product(x.shape[-count:]) > 0, "the input " + x + " must not be empty"
    return _rounded_like(mean(y, axes, true), x)
  }
  for axis, size in reversed(zip(axes, sizes)) {
    if size != none { y = _adapted(y, axis, size, averages) }
  }
  return _rounded_like(y, x)
}

## Averages over windows that are chosen to give `output_size`, as in PyTorch. A size of `none` leaves its axis alone.
fn adaptive_avg_pool2d(x, output_size) { return _adaptive_pool(x, output_size, 2, true) }
## The largest element of each such window.
fn adaptive_max_pool2d(x, output_size) { return _adaptive_pool(x, output_size, 2, false) }
## `adaptive_avg_pool2d` along one axis.
fn adaptive_avg_pool1d(x, output_size) { return _adaptive_pool(x, output_size, 1, true) }
## `adaptive_max_pool2d` along one axis.
fn adaptive_max_pool1d(x, output_size) { return _adaptive_pool(x, output_size, 1, false) }
## `adaptive_avg_pool2d` along three axes.
fn adaptive_avg_pool3d(x, output_size) { return _adaptive_pool(x, output_size, 3, true) }
## `adaptive_max_pool2d` along three axes.
fn adaptive_max_pool3d(x, output_size) { return _adaptive_pool(x, output_size, 3, false) }

## The mean of each channel, as `[batch, channels]`.
fn global_avg_pool(x) { return mean(x, range(2, x.ndim)) }
## The largest element of each channel, as `[batch, channels]`.
fn global_max_pool(x) { return max(flatten(x, 2), 2) }
