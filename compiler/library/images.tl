# Convolution and pooling. Every program sees these. Channels are axis 1, as in PyTorch; the work is done with
# channels last, and a chain of such layers stays that way in memory.

# -------------------------------------------------------------------------------------- Convolution

fn _pair(value) {
  assert not is_list(value) or len(value) == 2, "expected one number or two, found " + value
  return value if is_list(value) else [value, value]
}

fn _channels_last(x) {
  assert x.ndim == 4, "expected [batch, channels, height, width], found " + x
  return permute(x, 0, 2, 3, 1)
}

fn _channels_first(x) { return permute(x, 0, 3, 1, 2) }
fn _biased(y, bias) { return _channels_first(y if bias == none else y + _autocast(bias)) }

# A sequence is an image of height 1.
fn _as_image(x) {
  assert x.ndim == 3, "expected [batch, channels, length], found " + x
  return x[:, :, none]
}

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
  return conv2d(_as_image(x), _as_image(weight), bias, [1, stride], padding, [1, dilation], groups)[:, :, 0]
}

## `conv_transpose2d` for `[batch, channels, length]`.
fn conv_transpose1d(x, weight, bias = none, stride = 1, padding = 0, output_padding = 0, groups = 1, dilation = 1) {
  return conv_transpose2d(_as_image(x), _as_image(weight), bias, [1, stride], [0, padding], [0, output_padding], groups,
                          [1, dilation])[:, :, 0]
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
  return max_pool2d(_as_image(x), [1, kernel_size], [1, stride], [0, padding], [1, dilation], ceil_mode)[:, :, 0]
}

## `avg_pool2d` for `[batch, channels, length]`.
fn avg_pool1d(x, kernel_size, stride = none, padding = 0, ceil_mode = false, count_include_pad = true) {
  stride = kernel_size if stride == none else stride
  return avg_pool2d(_as_image(x), [1, kernel_size], [1, stride], [0, padding], ceil_mode, count_include_pad)[:, :, 0]
}

## The mean of each channel, as `[batch, channels]`.
fn global_avg_pool(x) { return mean(x, range(2, x.ndim)) }
## The largest element of each channel, as `[batch, channels]`.
fn global_max_pool(x) { return max(flatten(x, 2), 2) }
