// The integers of prelude.wgsl. Those of up to 32 bits are computed as i32 or u32, and widen_ wraps them into their
// range. Those of 64 bits are a vec2u, with the low word first. $lowest and $highest are a type's ends.

// A constant 0 would be refused as a divisor, even where nothing runs.
fn zero_i32() -> i32 { return 0; }

// ------------------------------------------------------------------------------------ Up to 32 bits

fn widen_Integer(word: u32) -> $Value { return bitcast<$Value>(word << (32u - $bitsu)) >> (32u - $bitsu); }
fn narrow_Integer(value: $Value) -> u32 { return bitcast<u32>(value) & (0xffffffffu >> (32u - $bitsu)); }

fn is_negative_Integer(a: $Value) -> bool { return a < 0; }
fn less_Integer(a: $Value, b: $Value) -> bool { return a < b; }
fn add_Integer(a: $Value, b: $Value) -> $Value { return widen_$type(bitcast<u32>(a) + bitcast<u32>(b)); }
fn subtract_Integer(a: $Value, b: $Value) -> $Value { return widen_$type(bitcast<u32>(a) - bitcast<u32>(b)); }
fn multiply_Integer(a: $Value, b: $Value) -> $Value { return widen_$type(bitcast<u32>(a) * bitcast<u32>(b)); }
fn bitwise_not_Integer(a: $Value) -> $Value { return widen_$type(~bitcast<u32>(a)); }

fn left_shift_Integer(a: $Value, b: $Value) -> $Value {
  return widen_$type(select(0u, bitcast<u32>(a) << (bitcast<u32>(b) & 31u), bitcast<u32>(b) < $bitsu));
}

fn right_shift_Integer(a: $Value, b: $Value) -> $Value {
  return select((a >> 31u) >> 1u, a >> (bitcast<u32>(b) & 31u), bitcast<u32>(b) < $bitsu);
}

// The quotient of the magnitudes, or 0.
fn unsigned_quotient_Integer(a: $Value, b: $Value) -> $Value {
  return widen_$type(select(bitcast<u32>(abs(a)) / bitcast<u32>(abs(b)), 0u, b == 0));
}

fn to_long_Integer(a: $Value) -> vec2u { return vec2u(bitcast<u32>(a), select(0u, 0xffffffffu, a < 0)); }
fn from_long_Integer(a: vec2u) -> $Value { return widen_$type(a.x); }
fn to_float_Integer(a: $Value) -> f32 { return f32(a); }

fn from_float_Integer(a: f32) -> $Value {
  let inside = select($Value(a), $lowest, a <= f32($lowest));
  return select(select(inside, $highest, a >= f32($highest)), $Value(), is_nan(a));
}

// ------------------------------------------------------------------------------------------ 64 bits

fn is_negative_Long(a: vec2u) -> bool { return $signed & (a.y >= 0x80000000u); }
fn equal_Long(a: vec2u, b: vec2u) -> bool { return all(a == b); }
fn less_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn less_i64(a: vec2u, b: vec2u) -> bool { return less_u64(a ^ vec2u(0u, 0x80000000u), b ^ vec2u(0u, 0x80000000u)); }
fn add_Long(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }
fn subtract_Long(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }
fn multiply_Long(a: vec2u, b: vec2u) -> vec2u { return whole_product(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x); }
fn bitwise_not_Long(a: vec2u) -> vec2u { return ~a; }

fn whole_product(a: u32, b: u32) -> vec2u {
  let low = (a & 0xffffu) * (b & 0xffffu);
  let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
  let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
  return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

fn left_shift_Long(a: vec2u, b: vec2u) -> vec2u {
  let by = b.x & 31u;
  let near = vec2u(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
  return select(select(near, vec2u(0u, near.x), b.x >= 32u), vec2u(), (b.y != 0u) | (b.x >= 64u));
}

// A negative number is shifted as its complement, which brings in ones.
fn right_shift_Long(given: vec2u, b: vec2u) -> vec2u {
  let flip = vec2u(select(0u, 0xffffffffu, is_negative_$type(given)));
  let a = given ^ flip;
  let by = b.x & 31u;
  let near = vec2u((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by);
  return select(select(near, vec2u(near.y, 0u), b.x >= 32u), vec2u(), (b.y != 0u) | (b.x >= 64u)) ^ flip;
}

fn leading_zeros(a: vec2u) -> u32 { return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u); }

fn unsigned_quotient_Long(a: vec2u, b: vec2u) -> vec2u {
  var rest = abs_$type(a);
  let divisor = abs_$type(b);
  var result = vec2u(select(rest.x / divisor.x, 0u, divisor.x == 0u), 0u);
  if ((rest.y | divisor.y) != 0u) {
    result = vec2u();
    let highest = select(i32(leading_zeros(divisor)) - i32(leading_zeros(rest)), -1, equal_u64(divisor, vec2u()));
    for (var place = highest; place >= 0; place--) {
      let part = left_shift_u64(divisor, vec2u(u32(place), 0u));
      let fits = !less_u64(rest, part);
      rest = select(rest, subtract_u64(rest, part), fits);
      result = add_u64(result, result) | vec2u(u32(fits), 0u);
    }
  }
  return result;
}

fn to_long_Long(a: vec2u) -> vec2u { return a; }
fn from_long_Long(a: vec2u) -> vec2u { return a; }

// The lowest of the 32 bits that are kept stands for all that are not, so it rounds only once.
fn to_float_Long(a: vec2u) -> f32 {
  let size = abs_$type(a);
  let zeros = countLeadingZeros(size.y);
  let top = left_shift_u64(size, vec2u(zeros, 0u));
  let result = f32(top.y | u32(top.x != 0u)) * power_of_two(32 - i32(zeros));
  return select(result, -result, is_negative_$type(a));
}

fn from_float_Long(a: f32) -> vec2u {
  let high = floor(abs(a) * 0x1p-32f);
  let size = vec2u(u32(abs(a) - high * 0x1p32f), u32(high));
  let inside = select(size, negative_u64(size), a < 0.0);
  let above = select(inside, $lowest, a <= select(0.0, -0x1p63f, $signed));
  return select(select(above, $highest, a >= select(0x1p64f, 0x1p63f, $signed)), vec2u(), is_nan(a));
}

// Philox4x32-10, in the order of ops/definitions/philox.h.
fn random_bits_u64(seed: vec2u, position: vec2u) -> u32 {
  var words = vec4u(right_shift_u64(position, vec2u(18u, 0u)), (position.x >> 2u) & 0xffffu, 0u);
  for (var turn = 0u; turn < 10u; turn++) {
    let first = whole_product(0xd2511f53u, words.x);
    let second = whole_product(0xcd9e8d57u, words.z);
    words = vec4u(second.y ^ words.y ^ (seed.x + turn * 0x9e3779b9u), second.x,
                  first.y ^ words.w ^ (seed.y + turn * 0xbb67ae85u), first.x);
  }
  let pair = select(words.xy, words.zw, (position.x & 2u) != 0u);
  return select(pair.x, pair.y, (position.x & 1u) != 0u);
}

// --------------------------------------------------------------------------------------- All widths

fn one_Integer() -> $Value { return from_long_$type(vec2u(1u, 0u)); }
fn negative_Integer(a: $Value) -> $Value { return subtract_$type($Value(), a); }
fn abs_Integer(a: $Value) -> $Value { return select(a, negative_$type(a), is_negative_$type(a)); }
fn bitwise_xor_Integer(a: $Value, b: $Value) -> $Value { return a ^ b; }

fn sign_Integer(a: $Value) -> $Value {
  return select(minimum_$type(a, one_$type()), negative_$type(one_$type()), is_negative_$type(a));
}

// Vulkan leaves the division of negative numbers undefined.
fn quotient_Integer(a: $Value, b: $Value) -> $Value {
  let size = unsigned_quotient_$type(a, b);
  return select(size, negative_$type(size), is_negative_$type(a) != is_negative_$type(b));
}

fn fmod_Integer(a: $Value, b: $Value) -> $Value {
  return select(subtract_$type(a, multiply_$type(quotient_$type(a, b), b)), $Value(), equal_$type(b, $Value()));
}

fn pow_Integer(a: $Value, b: $Value) -> $Value {
  var result = one_$type();
  var base = a;
  // The only numbers with a negative power other than 0 are their own inverses.
  for (var bits = to_long_$type(abs_$type(b)); any(bits != vec2u()); bits = right_shift_u64(bits, vec2u(1u, 0u))) {
    result = select(result, multiply_$type(result, base), (bits.x & 1u) != 0u);
    base = multiply_$type(base, base);
  }
  return select(result, $Value(), is_negative_$type(b) & not_equal_$type(abs_$type(a), one_$type()));
}
