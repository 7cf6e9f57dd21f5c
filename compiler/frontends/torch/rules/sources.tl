# Ops that make, convert and copy tensors, and random draws.

fn _constant(value) { return fn(x = none, size = none, stride = none, out_dtype, out_shape) { return full(out_shape, value, out_dtype) } }
aten_zeros, aten_ones = _constant(0), _constant(1)
aten_zeros_like, aten_new_zeros, aten_ones_like, aten_new_ones = aten_zeros, aten_zeros, aten_ones, aten_ones
aten_empty, aten_empty_like, aten_empty_strided, aten_new_empty, aten_new_empty_strided, aten_zero = [aten_zeros] * 6

fn aten_full(x = none, size = none, fill_value, out_dtype, out_shape) { return full(out_shape, fill_value, out_dtype) }
aten_full_like, aten_new_full = aten_full, aten_full
fn aten_fill(x, value) { return full_like(x, value) }
fn aten_scalar_tensor(s, out_dtype) { return tensor(s, out_dtype) }

# Where a result is an integer, PyTorch drops the fraction of each setting first.
fn _truncated(number) { return number if not is_floating_point(number) else i64(number) if is_tensor(number) else int(number) }

fn aten_arange(start = 0, end, step = 1, out_dtype, out_shape) {
  if out_dtype == i64 { start, step = _truncated(start), _truncated(step) }
  is_whole = not (is_floating_point(start) or is_floating_point(step))
  steps = _times(_numbers(out_shape[0], i64 if is_whole else f64 if out_dtype == f64 else f32), step)
  return steps if not is_tensor(start) and start == 0 else steps + start
}

fn aten_linspace(start, end, steps, out_dtype) {
  if not (out_dtype in [f64, f32, f16, bf16]) { start, end = _truncated(start), _truncated(end) }
  return linspace(start, end, steps, f32 if out_dtype in [f32, f16, bf16] else f64)
}

fn aten_alias(x) { return x }
aten_clone, aten_alias_copy, aten_lift_fresh_copy, aten__local_scalar_dense = [aten_alias] * 4
fn aten_detach(x) { return detach(x) }
fn aten__to_copy(x, out_dtype) { return tensor(x, out_dtype) }
fn aten_copy(x, src) { return _spread(tensor(src, x.dtype), x.shape) }

# What a larger tensor gains is not defined, and here is 0.
fn aten_resize(x, size) {
  count = _product(size)
  return reshape(_part(_padded(flatten(x), 0, 0, maximum(count - x.size, 0)), 0, 0, count), size)
}

# ----------------------------------------------------------------------------------- Random draws

fn aten_rand(x = none, size = none, out_dtype, out_shape) {
  # A narrow float would round the largest draws up to 1.
  return minimum(_unit_draw(out_shape), 1 - 2.0 ** (-8 if out_dtype == bf16 else -11 if out_dtype == f16 else -24))
}

fn aten_randn(x = none, size = none, out_dtype, out_shape) { return randn(out_shape, dtype = out_dtype) }
aten_rand_like, aten_randn_like = aten_rand, aten_randn

fn aten_randint(x = none, low = 0, high, size = none, out_dtype, out_shape) { return tensor(randint(low, high, out_shape), out_dtype) }
aten_randint_like = aten_randint

fn aten_randperm(n, out_dtype) { return tensor(argsort(i64(rand(n) * 2 ** 24) * 2 ** 24 + i64(rand(n) * 2 ** 24)), out_dtype) }
fn aten_uniform(x, from, to) { return aten_rand(x, none, x.dtype, x.shape) * (to - from) + from }
fn aten_normal_functional(x, mean, std) { return normal(x.shape, mean, std) }
fn aten_bernoulli(x, p = none) { return _unit_draw(x.shape) < (_wide(x) if p == none else p) }

fn aten_native_dropout(x, p, train) {
  if train == false or p == 0 { return x, full(x.shape, true) }
  kept = rand(x.shape) > p
  return where(kept, x * (0 if p == 1 else 1 / (1 - p)), 0), kept
}
