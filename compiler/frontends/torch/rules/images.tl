# Convolution, pooling and resampling.

# One number may stand for all the axes.
fn _for_each_axis(numbers, count) { return numbers * count if len(numbers) == 1 else numbers }

# Calls a function of a batch, on a tensor with `count` spatial axes that may lack the batch.
fn _batched(function, x, count) {
  if x.ndim == count + 2 { return function(x) }
  y = function(x[none])
  return [each[0] for each in y] if is_list(y) else y[0]
}

# ------------------------------------------------------------------------------------ Convolution

fn aten_convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups) {
  count = x.ndim - 2
  if not is_floating_point(x) { x, weight, bias = [none if each == none else f64(each) for each in [x, weight, bias]] }
  stride, padding, dilation, output_padding = [each[0] if count == 1 else _for_each_axis(each, count)
                                               for each in [stride, padding, dilation, output_padding]]
  x = _with_channels(x, len(weight) if transposed else weight.shape[1] * groups)
  if not transposed { return [conv1d, conv2d, conv3d][count - 1](x, weight, bias, stride, padding, dilation, groups) }
  return [conv_transpose1d, conv_transpose2d, conv_transpose3d][count - 1](x, weight, bias, stride, padding, output_padding, groups, dilation)
}

fn aten_convolution_backward(grad_output, x, weight, bias_sizes, stride, padding, dilation, transposed, output_padding, groups, output_mask) {
  fn convolved(x, weight) { return aten_convolution(x, weight, none, stride, padding, dilation, transposed, output_padding, groups) }
  return (_pulled_back(fn(x) { return convolved(x, weight) }, x, grad_output),
          _pulled_back(fn(weight) { return convolved(x, weight) }, weight, grad_output), sum(grad_output, [0] + range(2, x.ndim)))
}

fn aten_im2col(x, kernel_size, dilation, padding, stride) {
  return _batched(fn(x) { return im2col(x, kernel_size, dilation, padding, stride) }, x, 2)
}

fn aten_col2im(x, output_size, kernel_size, dilation, padding, stride) {
  return _batched(fn(x) { return Col2Im(x, output_size, kernel_size, dilation, padding * 2, stride) }, x, 1)
}

# ---------------------------------------------------------------------------------------- Pooling

fn _windows(count, kernel_size, stride, padding, dilation) {
  return [_for_each_axis(each, count) for each in [kernel_size, kernel_size if stride == [] else stride, padding, dilation]]
}

fn _max_pooling(count, outputs) {
  return fn(x, kernel_size, stride, padding, dilation, ceil_mode) {
    size, step, margin, gap = _windows(count, kernel_size, stride, padding, dilation)
    fn pooled(x) {
      y = MaxPool(x, size, "NOTSET", 1 if ceil_mode else 0, gap, margin * 2, 0, step, outputs)
      return y if outputs == 1 else (y[0], y[1] % _product(x.shape[2:]))
    }
    return _batched(pooled, x, count)
  }
}

aten_max_pool1d, aten_max_pool2d, aten_max_pool3d = [_max_pooling(count, 1) for count in [1, 2, 3]]
aten_max_pool2d_with_indices, aten_max_pool3d_with_indices = [_max_pooling(count, 2) for count in [2, 3]]

# The gradient finds each largest element again, so that the forward pass need not.
fn _max_pooling_backward(pool) {
  return fn(grad_output, x, kernel_size, stride, padding, dilation, ceil_mode, indices) {
    return _pulled_back(fn(x) { return pool(x, kernel_size, stride, padding, dilation, ceil_mode) }, x, grad_output)
  }
}

aten_max_pool2d_with_indices_backward = _max_pooling_backward(aten_max_pool2d)
aten_max_pool3d_with_indices_backward = _max_pooling_backward(aten_max_pool3d)

fn _average_pooling(count) {
  return fn(x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override = none) {
    size, step, margin, gap = _windows(count, kernel_size, stride, padding, [1])
    fn pooled(x) {
      x, overhangs = _real(x), 1 if ceil_mode else 0
      if divisor_override == none { return AveragePool(x, size, "NOTSET", overhangs, 1 if count_include_pad else 0, gap, margin * 2, step) }
      return _from_last(sum(_pooled(x, zip(size, step, gap, margin, margin), overhangs, 0, 0), -1)) / divisor_override
    }
    return _batched(pooled, x, count)
  }
}

aten_avg_pool1d, aten_avg_pool2d, aten_avg_pool3d = [_average_pooling(count) for count in [1, 2, 3]]

fn _average_pooling_backward(pool) {
  return fn(grad_output, x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override) {
    return _pulled_back(fn(x) { return pool(x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override) }, x, grad_output)
  }
}

aten_avg_pool2d_backward, aten_avg_pool3d_backward = [_average_pooling_backward(pool) for pool in [aten_avg_pool2d, aten_avg_pool3d]]

fn _adaptive_pooling(pool, count) {
  return fn(x, output_size) {
    sizes = _for_each_axis(output_size, count)
    return _batched(fn(x) { return pool(x, sizes[0] if count == 1 else sizes) }, x, count)
  }
}

aten_adaptive_avg_pool1d = _adaptive_pooling(adaptive_avg_pool1d, 1)
aten_adaptive_avg_pool2d, aten__adaptive_avg_pool2d = [_adaptive_pooling(adaptive_avg_pool2d, 2)] * 2
aten_adaptive_avg_pool3d, aten__adaptive_avg_pool3d = [_adaptive_pooling(adaptive_avg_pool3d, 3)] * 2

fn aten__adaptive_avg_pool2d_backward(grad_output, x) {
  return _pulled_back(fn(x) { return aten_adaptive_avg_pool2d(x, grad_output.shape[-2:]) }, x, grad_output)
}

# Where each largest element lies in its channel.
fn _adaptive_winners(x, sizes) {
  at = broadcast_to(reshape(_numbers(_product(x.shape[2:])), x.shape[2:]), x.shape)
  for axis, size in reversed(zip(range(2, x.ndim), sizes)) {
    places, ends = _adaptive_windows(x.shape[axis], size)
    runs = [index_select(each, axis, minimum(places, ends - 1)) for each in [x, at]]
    x, at = [squeeze(_gather(each, axis + 1, argmax(runs[0], axis + 1, true)), axis + 1) for each in runs]
  }
  return at
}

fn _adaptive_max_pooling(count) {
  return fn(x, output_size) {
    sizes = _for_each_axis(output_size, count)
    return _batched(fn(x) { return _adaptive_pool(x, sizes, count, false), _adaptive_winners(detach(x), sizes) }, x, count)
  }
}

aten_adaptive_max_pool2d, aten_adaptive_max_pool3d = [_adaptive_max_pooling(count) for count in [2, 3]]

fn _adaptive_max_pooling_backward(count) {
  return fn(grad_output, x, indices) {
    empty = zeros(flatten(x, -count).shape, dtype = x.dtype)
    return reshape(_scatter_add(empty, -1, flatten(indices, -count), flatten(grad_output, -count)), x.shape)
  }
}

aten_adaptive_max_pool2d_backward, aten_adaptive_max_pool3d_backward = [_adaptive_max_pooling_backward(count) for count in [2, 3]]

# ------------------------------------------------------------------------------------- Resampling

fn _upsampling(mode, antialias = false) {
  return fn(x, output_size, align_corners = false, scale_factors = none, scales = none, scales_d = none, scales_h = none, scales_w = none,
            out_shape) {
    given = _or(scale_factors, [scale for scale in [scales, scales_d, scales_h, scales_w] if scale != none and scale > 0])
    assert len(given) in [0, x.ndim - 2], "it needs a scale for each axis, or for none"
    y = interpolate(x if mode in ["nearest", "nearest-exact"] else _float(x), out_shape[2:], none if given == [] else given, mode,
                    align_corners, antialias)
    return y if y.dtype == x.dtype else round(y)
  }
}

fn _upsampling_backward(upsample) {
  return fn(grad_output, output_size, input_size, align_corners = false, scales = none, scales_d = none, scales_h = none, scales_w = none) {
    fn resized(x) { return upsample(x, output_size, align_corners, none, scales, scales_d, scales_h, scales_w, grad_output.shape) }
    return _pulled_back(resized, zeros(input_size, dtype = grad_output.dtype), grad_output)
  }
}

aten_upsample_nearest1d, aten_upsample_nearest2d, aten_upsample_nearest3d = [_upsampling("nearest")] * 3
aten__upsample_nearest_exact1d, aten__upsample_nearest_exact2d, aten__upsample_nearest_exact3d = [_upsampling("nearest-exact")] * 3
aten_upsample_linear1d, aten_upsample_bilinear2d = _upsampling("linear"), _upsampling("bilinear")
aten_upsample_trilinear3d, aten_upsample_bicubic2d = _upsampling("trilinear"), _upsampling("bicubic")
aten__upsample_bilinear2d_aa, aten__upsample_bicubic2d_aa = _upsampling("bilinear", true), _upsampling("bicubic", true)
aten_upsample_nearest2d_backward = _upsampling_backward(aten_upsample_nearest2d)
aten_upsample_bilinear2d_backward = _upsampling_backward(aten_upsample_bilinear2d)

fn aten_grid_sampler_2d(x, grid, interpolation_mode, padding_mode, align_corners) {
  return grid_sample(x, _fit(grid, _resized(grid.shape, 0, len(x))), ["bilinear", "nearest", "bicubic"][interpolation_mode],
                     ["zeros", "border", "reflection"][padding_mode], align_corners)
}

aten_grid_sampler_3d, aten_grid_sampler = aten_grid_sampler_2d, aten_grid_sampler_2d
