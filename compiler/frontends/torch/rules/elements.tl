# Ops that work element by element. ../aten.h says how a rule is written.

# A result with the type and the fixed sizes that PyTorch worked out. A size of none is symbolic.
fn _conformed(y, expected) {
  if expected == none { return y }
  if is_list(y) { return [_conformed(each, own) for each, own in zip(y, expected)] }
  assert y != none, "this result of the op is not supported"
  dtype, shape = expected
  y = tensor(y, dtype)
  if shape == [] { return reshape(y, []) }
  assert y.ndim == len(shape), "the rule gives " + y + ", and PyTorch the shape " + shape
  return _fit(y, [_or(size, own) for size, own in zip(shape, y.shape)])
}

# The gradient of function(x) at x, for the gradient g of its result.
fn _pulled_back(function, x, g) {
  x = _alias(x)
  y = function(x)
  return grad(sum(y * _fit(g, y.shape)), x)
}

# Tensors get the type, and sizes that broadcast. Numbers stay numbers, and so keep their precision.
fn _operands(values, dtype = none) {
  tensors = _aligned([tensor(value, dtype) for value in values if is_tensor(value)])
  results = []
  for value in values {
    results += [tensors[0] if is_tensor(value) else value]
    if is_tensor(value) { tensors = tensors[1:] }
  }
  return results
}

fn _binary(function, on_bools = none) {
  return fn(x, other, out_dtype) {
    x, other = _operands([x, other], out_dtype)
    return on_bools(x, other) if out_dtype == bool and on_bools != none else function(x, other)
  }
}

fn _unary(function) { return fn(x) { return function(x) } }
fn _times(x, factor) { return x if factor == 1 else x * factor }

# ------------------------------------------------------------------------------------- Arithmetic

fn aten_add(x, other, alpha = 1, out_dtype) {
  x, other = _operands([x, other], out_dtype)
  return x | (bool(other) & bool(alpha)) if out_dtype == bool else x + _times(other, alpha)
}

fn aten_sub(x, other, alpha = 1, out_dtype) {
  x, other = _operands([x, other], out_dtype)
  return x - _times(other, alpha)
}

fn aten_rsub(x, other, alpha = 1, out_dtype) { return aten_sub(other, x, alpha, out_dtype) }

fn aten_div(x, other, rounding_mode = none, out_dtype) {
  x, other = _operands([x, other], out_dtype)
  if rounding_mode == none { return x / other }
  if rounding_mode == "floor" { return floor_divide(x, other) }
  return trunc(x / other) if is_floating_point(out_dtype) else quotient(x, other)
}

fn aten_pow(x, exponent, out_dtype) {
  x, exponent = _operands([x, exponent], out_dtype)
  if not is_tensor(exponent) and exponent in [0.5, -0.5] { return sqrt(x) if exponent > 0 else rsqrt(x) }
  return x | ~bool(exponent) if out_dtype == bool else pow(x, exponent)
}

aten_mul = _binary(multiply, bitwise_and)
aten_maximum = _binary(maximum, bitwise_or)
aten_minimum = _binary(minimum, bitwise_and)
aten_floor_divide = _binary(floor_divide)
aten_remainder = _binary(remainder)
aten_fmod = _binary(fmod)
aten_atan2 = _binary(atan2)

fn _rounding(function) { return fn(x) { return function(x) if is_floating_point(x) else x } }
aten_floor, aten_ceil, aten_round, aten_trunc = [_rounding(each) for each in [floor, ceil, round, trunc]]
aten_sqrt, aten_rsqrt, aten_exp, aten_expm1, aten_erf = [_unary(each) for each in [sqrt, rsqrt, exp, expm1, erf]]
aten_log, aten_log1p, aten_log2, aten_log10, aten_exp2 = [_unary(each) for each in [log, log1p, log2, log10, exp2]]
aten_sin, aten_cos, aten_tan, aten_asin, aten_acos, aten_atan = [_unary(each) for each in [sin, cos, tan, asin, acos, atan]]
aten_sinh, aten_cosh, aten_tanh = [_unary(each) for each in [sinh, cosh, tanh]]
aten_asinh, aten_acosh, aten_atanh = [_unary(each) for each in [asinh, acosh, atanh]]

fn aten_neg(x) { return -x }
fn aten_abs(x) { return x if x.dtype == bool else abs(x) }
fn aten_sign(x) { return x if x.dtype == bool else where(isnan(x), 0, sign(x)) }
fn aten_reciprocal(x) { return 1 / x }
fn aten_erfc(x) { return 1 - erf(x) }

fn aten_clamp(x, min = none, max = none, out_dtype) {
  x, min, max = _operands([x, min, max], out_dtype)
  return clamp(x, min, max)
}

fn aten_clamp_min(x, min, out_dtype) { return aten_clamp(x, min, none, out_dtype) }
fn aten_clamp_max(x, max, out_dtype) { return aten_clamp(x, none, max, out_dtype) }

fn aten_where(condition, x, other, out_dtype) {
  condition, x, other = _aligned([bool(condition), tensor(x, out_dtype), tensor(other, out_dtype)])
  return where(condition, x, other)
}

fn aten_masked_fill(x, mask, value) { return aten_where(mask, value, x, x.dtype) }

# --------------------------------------------------------------------------- Comparisons and bits

fn _category(x) { return 2 if is_floating_point(x) else 0 if x.dtype == bool else 1 }

# In PyTorch, a tensor with no axes does not widen one that has some.
fn _demoted(x, other) {
  yields = is_tensor(x) and is_tensor(other) and x.ndim == 0 and other.ndim > 0 and _category(x) == _category(other)
  return tensor(x, other.dtype) if yields else x
}

fn _comparison(function) {
  return fn(x, other) {
    x, other = _operands([_demoted(x, other), _demoted(other, x)])
    return function(x, other)
  }
}

aten_eq, aten_ne, aten_lt, aten_le = [_comparison(each) for each in [equal, not_equal, less, less_equal]]
fn aten_gt(x, other) { return aten_lt(other, x) }
fn aten_ge(x, other) { return aten_le(other, x) }
fn aten_isnan(x) { return isnan(x) }
fn aten_isinf(x) { return isinf(x) if is_floating_point(x) else full(x.shape, false) }

aten_bitwise_and, aten_bitwise_or, aten_bitwise_xor = [_binary(each) for each in [bitwise_and, bitwise_or, bitwise_xor]]
aten_logical_and, aten_logical_or, aten_logical_xor = aten_bitwise_and, aten_bitwise_or, aten_bitwise_xor
aten_bitwise_left_shift, aten_bitwise_right_shift = _binary(left_shift), _binary(right_shift)
aten___lshift__, aten___rshift__ = aten_bitwise_left_shift, aten_bitwise_right_shift
fn aten_bitwise_not(x) { return ~x }
fn aten_logical_not(x) { return ~bool(x) }

# ------------------------------------------------------------------------------------ Activations

aten_relu, aten_sigmoid, aten_silu, aten_mish = [_unary(each) for each in [relu, sigmoid, silu, mish]]
fn aten_gelu(x, approximate) { return gelu(x, approximate) }
# The gradient passes wherever a value is not clipped.
fn _fake_quantized(x, scale, zero_point, low, high) {
  levels = round(_wide(detach(x)) * (1 / detach(scale))) + zero_point
  inside = (levels >= low) & (levels <= high)
  y = _as((clamp(levels, low, high) - zero_point) * detach(scale), x)
  return custom_gradient(fn(x) { return y }, fn(g, y, x) { return where(inside, g, 0) }, x), inside
}

fn aten_fake_quantize_per_tensor_affine_cachemask(x, scale, zero_point, quant_min, quant_max) {
  return _fake_quantized(x, f32(scale), zero_point, quant_min, quant_max)
}

fn aten_fake_quantize_per_channel_affine_cachemask(x, scale, zero_point, axis, quant_min, quant_max) {
  return _fake_quantized(x, _lying_along(scale, axis, x.ndim), _lying_along(f32(zero_point), axis, x.ndim), quant_min, quant_max)
}

fn aten_leaky_relu(x, negative_slope) { return leaky_relu(x, negative_slope) }
fn aten_elu(x, alpha, scale, input_scale) { return _times(where(x > 0, x, alpha * expm1(_times(where(x > 0, 0, x), input_scale))), scale) }
fn aten_softplus(x, beta, threshold) { return where(_times(x, beta) > threshold, x, _times(softplus(_times(x, beta)), 1 / beta)) }

# Unlike clamp, these have no gradient at their bounds.
fn aten_hardtanh(x, min_val, max_val) {
  return where(x <= min_val, _as(minimum(min_val, max_val), x), where(x >= max_val, _as(max_val, x), x))
}

fn aten_hardsigmoid(x) { return aten_hardtanh(x + 3, 0, 6) * (1 / 6) }
fn aten_hardswish(x) { return x * aten_hardsigmoid(x) }
