// The floats of prelude.wgsl.
//
// WGSL lets a compiler assume that there is no NaN or infinity, regroup arithmetic, and fuse or split a product and a
// sum, and most of its functions promise few correct bits. So special values are told by their bits, kept() hides
// what must not be rewritten, and the functions are built here from arithmetic. Series are Taylor's.

// numbers[0].x is 0, which the compiler cannot know.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits ^ numbers[0].x); }
fn kept(a: f32) -> f32 { return from_bits(bitcast<u32>(a)); }

fn magnitude(a: f32) -> u32 { return bitcast<u32>(a) & 0x7fffffffu; }
fn is_nan(a: f32) -> bool { return magnitude(a) > 0x7f800000u; }
fn either_is_nan(a: f32, b: f32) -> bool { return bitcast<u32>(abs(a) + abs(b)) > 0x7f800000u; }
fn is_finite(a: f32) -> bool { return magnitude(a) < 0x7f800000u; }
fn has_sign(a: f32) -> bool { return bitcast<u32>(a) >= 0x80000000u; }
fn infinity() -> f32 { return from_bits(0x7f800000u); }
fn nan_if(condition: bool, a: f32) -> f32 { return bitcast<f32>(select(bitcast<u32>(a), 0x7fc00000u, condition)); }
fn with_sign(a: f32, like: f32) -> f32 { return bitcast<f32>(magnitude(a) | (bitcast<u32>(like) & 0x80000000u)); }
fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }
fn times_power_of_two(a: f32, exponent: i32) -> f32 { return kept(a * power_of_two(exponent >> 1u)) * power_of_two(exponent - (exponent >> 1u)); }

// ----------------------------------------------------------------------------------------- Comparing

fn equal_f32(a: f32, b: f32) -> bool { return (a == b) & !either_is_nan(a, b); }
fn less_f32(a: f32, b: f32) -> bool { return (a < b) & !either_is_nan(a, b); }
fn less_equal_f32(a: f32, b: f32) -> bool { return (a <= b) & !either_is_nan(a, b); }
fn minimum_f32(a: f32, b: f32) -> f32 { return nan_if(either_is_nan(a, b), min(a, b)); }
fn maximum_f32(a: f32, b: f32) -> f32 { return nan_if(either_is_nan(a, b), max(a, b)); }
fn sign_f32(a: f32) -> f32 { return select(with_sign(1.0, a), a, (magnitude(a) == 0u) | is_nan(a)); }

// ---------------------------------------------------------------------------------------- Arithmetic

fn negative_f32(a: f32) -> f32 { return from_bits(bitcast<u32>(a) ^ 0x80000000u); }
fn abs_f32(a: f32) -> f32 { return bitcast<f32>(magnitude(a)); }
fn add_f32(a: f32, b: f32) -> f32 { return a + b; }
fn subtract_f32(a: f32, b: f32) -> f32 { return a - kept(b); }
fn multiply_f32(a: f32, b: f32) -> f32 { return kept(a * b); }
fn floor_f32(a: f32) -> f32 { return floor(a); }
fn ceil_f32(a: f32) -> f32 { return ceil(a); }
fn trunc_f32(a: f32) -> f32 { return trunc(a); }
fn round_f32(a: f32) -> f32 { return round(a); }

// Whether fma() rounds once here. Then it can correct a GPU's quotients and roots, so that 6 / 3 is exactly 2.
fn fuses() -> bool { return fma(kept(0x1.001p0f), kept(0x1.001p0f), -0x1.002p0f) != 0.0; }
fn corrected(rough: f32, better: f32) -> f32 { return select(rough, better, fuses() & is_finite(better) & (rough != 0.0)); }

fn quotient_f32(a: f32, b: f32) -> f32 {
  let rough = kept(a / b);
  return corrected(rough, fma(fma(-rough, b, a), 1.0 / b, rough));
}

fn sqrt_f32(a: f32) -> f32 {
  let rough = kept(sqrt(a));
  return corrected(rough, fma(fma(-rough, rough, a), 0.5 / rough, rough));
}

fn rsqrt_f32(a: f32) -> f32 { return quotient_f32(1.0, sqrt_f32(a)); }

// These give the rounded result, and what the rounding left out.
fn exact_sum(a: f32, b: f32) -> vec2f {
  let sum = kept(a + b);
  let of_b = kept(sum - a);
  return vec2f(sum, kept(a - kept(sum - of_b)) + kept(b - of_b));
}

fn exact_product(a: f32, b: f32) -> vec2f {
  let product = kept(a * b);
  let high = vec2f(from_bits(bitcast<u32>(a) & 0xfffff000u), from_bits(bitcast<u32>(b) & 0xfffff000u));
  let low = vec2f(kept(a - high.x), kept(b - high.y));
  return vec2f(product, kept(kept(kept(high.x * high.y - product) + high.x * low.y) + low.x * high.y) + low.x * low.y);
}

// The small parts are rounded to an odd number, after which one more rounding is right.
fn fma_f32(a: f32, b: f32, c: f32) -> f32 {
  let product = exact_product(a, b);
  let sum = exact_sum(c, product.x);
  let small = exact_sum(kept(sum.y), kept(product.y));
  let bits = bitcast<u32>(small.x);
  let odd = (bits - u32(has_sign(small.x) != has_sign(small.y))) | 1u;
  let result = sum.x + from_bits(select(bits, odd, small.y != 0.0));
  return select(result, fma(a, b, c), fuses() | !is_finite(result));
}

// The 24 bits of a float that is finite, and the power of two by which they are 2^150 too small.
fn significand(a: f32) -> u32 { return (bitcast<u32>(a) & 0x7fffffu) | select(0u, 0x800000u, magnitude(a) >= 0x800000u); }
fn biased_exponent(a: f32) -> i32 { return max(i32(magnitude(a) >> 23u), 1); }

fn fmod_f32(a: f32, b: f32) -> f32 {
  var rest = significand(a) % significand(b);
  for (var left = biased_exponent(a) - biased_exponent(b); left > 0; left -= 8) { rest = (rest << u32(min(left, 8))) % significand(b); }
  let result = select(with_sign(times_power_of_two(f32(rest), biased_exponent(b) - 150), a), a, magnitude(a) < magnitude(b));
  return nan_if(!is_finite(a) | is_nan(b) | (magnitude(b) == 0u), result);
}

// -------------------------------------------------------------------------------- Powers and logarithms

// e^r - 1, for r up to ln(2) / 2.
fn expm1_series(r: f32) -> f32 {
  return r + r * r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040))))));
}

// e^a times 2^shift. Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits, where it becomes the
// exponents of two factors. The first part of ln(2) has so few bits that its product is exact.
fn shifted_exp(a: f32, shift: i32) -> f32 {
  let bounded = clamp(a, -110.0, 100.0);
  let rounder = f32(0xc00000 + 2 * 127 + shift);
  let rounded = bitcast<u32>(kept(bounded * 1.44269504 + rounder));
  let twos = bitcast<f32>(rounded) - rounder;
  let r = kept(bounded - twos * 0.693359375) + twos * 2.12194440e-4;
  let first = (rounded >> 1u) << 23u;
  return nan_if(is_nan(a), kept((1.0 + expm1_series(r)) * bitcast<f32>(first)) * bitcast<f32>((rounded << 23u) - first));
}

fn exp_f32(a: f32) -> f32 { return shifted_exp(a, 0); }
fn expm1_f32(a: f32) -> f32 { return kept(select(exp_f32(a) - 1.0, expm1_series(a), magnitude(a) < 0x3eb00000u)); }

// The divisor stays in the range where division is accurate.
fn sigmoid_f32(a: f32) -> f32 {
  let small = exp_f32(-abs(a));
  return kept(select(1.0, small, has_sign(a)) / (1.0 + small));
}

// Gives n and ln(m), where the magnitude of `a` is m 2^n and m is within a factor of sqrt(2) of 1.
fn logarithm_parts(a: f32) -> vec2f {
  let whole = bitcast<u32>(f32(significand(a)));
  let twos = i32(whole - 0x3f3504f3u + 0x800000u) / 0x800000 - 1;
  let f = kept(bitcast<f32>(whole - (u32(twos) << 23u)) - 1.0);
  let s = f / (2.0 + f);
  let z = s * s;
  return vec2f(f32(twos + biased_exponent(a) - 150), f - s * (f - z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9))))));
}

fn log_f32(a: f32) -> f32 {
  let parts = logarithm_parts(a);
  let result = select(a, parts.x * 0.693359375 + kept(parts.y - parts.x * 2.12194440e-4), is_finite(a));
  return select(nan_if(has_sign(a), result), -infinity(), magnitude(a) == 0u);
}

// The second term makes up for the rounding of 1 + a.
fn log1p_f32(a: f32) -> f32 {
  let sum = kept(1.0 + a);
  let lost = (a - kept(sum - 1.0)) / sum;
  return log_f32(sum) + select(0.0, lost, is_finite(lost));
}

fn pow_f32(a: f32, b: f32) -> f32 {
  let parts = logarithm_parts(a);
  let bounded = clamp(b, -1e10, 1e10);
  let twos = exact_product(parts.x, bounded);
  let rest = bounded * parts.y * 1.44269504;
  let whole = round(clamp(twos.x + rest, -200.0, 200.0));
  let fraction = clamp(kept(kept(twos.x - whole) + rest) + twos.y, -1.0, 1.0);
  var size = times_power_of_two(kept(1.0 + kept(expm1_series(fraction * 0.693147181))), i32(whole));
  let is_whole = floor(b) == b;
  // Multiplying gives 3^2 exactly.
  if (is_whole & (b > 0.0) & (b < 16.0)) {
    size = 1.0;
    for (var turn = 0; turn < i32(b); turn++) { size *= abs(a); }
  }
  size = select(size, select(0.0, infinity(), (magnitude(a) == 0u) == has_sign(b)), (magnitude(a) == 0u) | !is_finite(a));
  let is_odd = is_whole & (floor(bounded * 0.5) != bounded * 0.5);
  let undefined = either_is_nan(a, b) | (has_sign(a) & is_finite(a) & (magnitude(a) != 0u) & !is_whole);
  return kept(select(nan_if(undefined, select(size, with_sign(size, a), is_odd)), 1.0, (magnitude(b) == 0u) | (bitcast<u32>(a) == 0x3f800000u)));
}

// ---------------------------------------------------------------------------------------- Hyperbolic

fn cosh_f32(a: f32) -> f32 { return kept(shifted_exp(abs(a), -1)) + kept(shifted_exp(-abs(a), -1)); }

fn sinh_f32(a: f32) -> f32 {
  let grown = expm1_f32(abs(a));
  return with_sign(select(shifted_exp(abs(a), -1), 0.5 * (grown + grown / (grown + 1.0)), magnitude(a) < 0x41800000u), a);
}

fn tanh_f32(a: f32) -> f32 {
  let shrunk = expm1_f32(-2.0 * abs(a));
  return with_sign(quotient_f32(shrunk, 2.0 + shrunk), a);
}

// Past 4096 both are ln(2a) to within rounding.
fn asinh_f32(a: f32) -> f32 {
  let size = abs_f32(a);
  let near = log1p_f32(size + size * size / (1.0 + sqrt(1.0 + size * size)));
  return with_sign(select(log_f32(size) + 0.693147181, near, magnitude(a) < 0x45800000u), a);
}

fn acosh_f32(a: f32) -> f32 {
  let above = kept(a - 1.0);
  let near = log1p_f32(above + sqrt(above * (above + 2.0)));
  return nan_if(a < 1.0, kept(select(log_f32(a) + 0.693147181, near, magnitude(a) < 0x45800000u)));
}

fn atanh_f32(a: f32) -> f32 {
  return nan_if(magnitude(a) > 0x3f800000u, with_sign(0.5 * log1p_f32(2.0 * abs(a) / kept(1.0 - abs(a))), a));
}

// From 1 to 4, ln(1 - erf) is a least-squares fit that keeps erf within 4e-9.
fn erf_f32(a: f32) -> f32 {
  let z = a * a;
  let tail = 1.0 / 216 + z * (-1.0 / 1320 + z * (1.0 / 9360 + z * (-1.0 / 75600 + z * (1.0 / 685440 + z * (-1.0 / 6894720)))));
  let near = 1.12837917 * a * (1.0 + z * (-1.0 / 3 + z * (0.1 + z * (-1.0 / 42 + z * tail))));
  let t = min(abs(a), 4.0) - 1.0;
  let far = -1.84960553 + t * (-2.63896574 + t * (-0.843131355 + t * (-0.0414478747 + t * (0.00980131241 + t * (-0.00176080529 + t * 0.000168765142)))));
  return nan_if(is_nan(a), with_sign(select(1.0 - exp_f32(far), near, abs(a) < 1.0), a));
}

// ------------------------------------------------------------------------------------- Trigonometric

// Word `index` of the binary digits of 2 / pi, after one word of zeros.
fn two_over_pi(index: u32) -> u32 {
  let four = select(vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u), vec4u(0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu), index >= 4u);
  let two = select(four.xy, four.zw, (index & 2u) != 0u);
  return select(two.x, two.y, (index & 1u) != 0u);
}

fn two_over_pi_from(place: u32) -> u32 {
  return left_shift_u64(vec2u(two_over_pi(place / 32u + 1u), two_over_pi(place / 32u)), vec2u(place % 32u, 0u)).y;
}

// The sine and cosine of the magnitude of `a`. It is brought into one turn with integers, which serves any size:
// only the 96 digits of 2 / pi that matter at its exponent are multiplied.
fn sine_and_cosine(a: f32) -> vec2f {
  let place = u32(max(biased_exponent(a) - 120, 0));
  let digits = vec2u(two_over_pi_from(place + 32u), two_over_pi_from(place));
  let turn = add_u64(multiply_u64(digits, vec2u(significand(a), 0u)), vec2u(whole_product(two_over_pi_from(place + 64u), significand(a)).y, 0u));
  let is_small = abs(a) < 0.785398163;
  let quarter = select((turn.y + 0x20000000u) >> 30u, 0u, is_small);
  let r = select(to_float_i64(turn - vec2u(0u, quarter << 30u)) * (1.57079632679 * 0x1p-62), abs(a), is_small);
  let z = r * r;
  let sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 + z * (-1.0 / 3628800)))));
  let both = select(vec2f(sine, cosine), vec2f(cosine, -sine), (quarter & 1u) != 0u);
  return select(both, -both, quarter >= 2u);
}

fn sin_f32(a: f32) -> f32 { return nan_if(!is_finite(a), sine_and_cosine(a).x * with_sign(1.0, a)); }
fn cos_f32(a: f32) -> f32 { return nan_if(!is_finite(a), sine_and_cosine(a).y); }

fn tan_f32(a: f32) -> f32 {
  let both = sine_and_cosine(a);
  return nan_if(!is_finite(a), both.x / both.y * with_sign(1.0, a));
}

// The ratio is brought to within tan(pi / 8) of 0.
fn atan2_f32(a: f32, b: f32) -> f32 {
  let plain = quotient_f32(min(abs(a), abs(b)), max(abs(a), abs(b)));
  let ratio = select(plain, f32(magnitude(a) != 0u), magnitude(a) == magnitude(b));
  let is_far = ratio > 0.414213562;
  let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_far);
  let z = t * t;
  let tail = 1.0 / 9 + z * (-1.0 / 11 + z * (1.0 / 13 + z * (-1.0 / 15 + z * (1.0 / 17))));
  var angle = select(0.0, 0.785398163, is_far) + kept(t + t * z * (-1.0 / 3 + z * (0.2 + z * (-1.0 / 7 + z * tail))));
  angle = select(angle, 1.57079632679 - angle, magnitude(a) > magnitude(b));
  return nan_if(either_is_nan(a, b), with_sign(select(angle, 3.14159265359 - angle, has_sign(b)), a));
}

fn atan_f32(a: f32) -> f32 { return atan2_f32(a, 1.0); }
fn other_side(a: f32) -> f32 { return nan_if(magnitude(a) > 0x3f800000u, sqrt_f32(kept(1.0 - a) * kept(1.0 + a))); }
fn asin_f32(a: f32) -> f32 { return atan2_f32(a, other_side(a)); }
fn acos_f32(a: f32) -> f32 { return atan2_f32(other_side(a), a); }
