// Device functions for generated WGSL kernels, in the form that ops/portable/prelude.h describes, with
// integers.wgsl and floats.wgsl. $Value is a type as it is computed.
//
// Memory is read in 32-bit words. widen_ takes a value from the low bits of one and ignores the rest, and narrow_
// gives those bits with zeros above.

// ------------------------------------------------------------------------------------------- Memory

fn widen_bool(word: u32) -> bool { return (word & 0xffu) != 0u; }
fn widen_f32(word: u32) -> f32 { return bitcast<f32>(word); }
fn widen_bf16(word: u32) -> f32 { return bitcast<f32>(word << 16u); }
fn widen_f16(word: u32) -> f32 {
  let size = word & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let small = bitcast<u32>(f32(size) * 0x1p-24f);
  return bitcast<f32>(select(normal, small, size < 0x400u) | ((word & 0x8000u) << 16u));
}

fn narrow_bool(value: bool) -> u32 { return u32(value); }
fn narrow_f32(value: f32) -> u32 { return bitcast<u32>(value); }
fn narrow_bf16(value: f32) -> u32 {
  let bits = bitcast<u32>(value);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fffu, is_nan(value));
}

// pack2x16float promises neither a rounding nor a result on overflow.
fn narrow_f16(value: f32) -> u32 {
  let size = magnitude(value);
  let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let small = u32(round(bitcast<f32>(min(size, 0x38800000u)) * 0x1p24f));
  let bits = select(select(normal, small, size < 0x38800000u), 0x7e00u, is_nan(value));
  return bits | ((bitcast<u32>(value) >> 16u) & 0x8000u);
}

// ------------------------------------------------------------------------------------------- Faults

// The record is a site, an index and a limit, of two words each. A site's number fits in the first.
fn is_healthy(unused: u32) -> bool { return atomicLoad(&fault_record[0]) == 0u; }

fn check_i64(index: vec2u, limit: vec2u, unused: u32, site: vec2u) -> vec2u {
  if (!is_negative_i64(index) && less_i64(index, limit)) { return index; }
  loop {
    let claim = atomicCompareExchangeWeak(&fault_record[0], 0u, site.x + 1u);
    if (claim.exchanged) {
      atomicStore(&fault_record[2], index.x);
      atomicStore(&fault_record[3], index.y);
      atomicStore(&fault_record[4], limit.x);
      atomicStore(&fault_record[5], limit.y);
    }
    if (claim.exchanged || claim.old_value != 0u) { break; }
  }
  return vec2u();
}

// ------------------------------------------------------------------------------------------- Bools

fn bitwise_not_bool(a: bool) -> bool { return !a; }
fn bitwise_xor_bool(a: bool, b: bool) -> bool { return a != b; }
fn minimum_bool(a: bool, b: bool) -> bool { return a & b; }
fn maximum_bool(a: bool, b: bool) -> bool { return a | b; }
fn where_bool(condition: bool, a: bool, b: bool) -> bool { return (condition & a) | (!condition & b); }
fn less_bool(a: bool, b: bool) -> bool { return !a & b; }

// ---------------------------------------------------------------------------------------- All types

fn bitwise_and_Any(a: $Value, b: $Value) -> $Value { return a & b; }
fn bitwise_or_Any(a: $Value, b: $Value) -> $Value { return a | b; }
fn equal_Any(a: $Value, b: $Value) -> bool { return a == b; }
fn not_equal_Any(a: $Value, b: $Value) -> bool { return !equal_$type(a, b); }
fn less_equal_Any(a: $Value, b: $Value) -> bool { return !less_$type(b, a); }
fn minimum_Any(a: $Value, b: $Value) -> $Value { return select(b, a, less_$type(a, b)); }
fn maximum_Any(a: $Value, b: $Value) -> $Value { return select(b, a, less_$type(b, a)); }
fn relu_Any(a: $Value) -> $Value { return maximum_$type(a, $Value()); }
fn where_Any(condition: bool, a: $Value, b: $Value) -> $Value { return select(b, a, condition); }

// --------------------------------------------------------------------------------------- Reductions

var<workgroup> exchange_Any: array<$Value, group_threads>;

// Joins to `given` the one or three parts that lie multiples of `width` after it.
fn fold_Function_Any(given: $Value, width: u32, count: u32, stride: u32, at: u32) -> $Value {
  var value = $function_$type(given, exchange_$type[at + width * stride]);
  if (count > 2u * width) {
    value = $function_$type(value, exchange_$type[at + 2u * width * stride]);
    value = $function_$type(value, exchange_$type[at + 3u * width * stride]);
  }
  return value;
}

// Leaves the result in the first `width` parts.
fn narrowed_Function_Any(width: u32, count: u32, stride: u32, thread: u32) {
  if (count > width) {
    if (thread / stride % count < width) {
      exchange_$type[thread] = fold_$function_$type(exchange_$type[thread], width, count, stride, thread);
    }
    workgroupBarrier();
  }
}

// Joins `value` over `count` threads, from 2 to 256, that lie `stride` apart, always in the same order, and gives
// each of them the result. Every thread of the group must call it. It has no loop, since WGSL cannot ask for unrolling.
fn across_Function_Any(value: $Value, count: u32, stride: u32, thread: u32) -> $Value {
  workgroupBarrier();
  exchange_$type[thread] = value;
  workgroupBarrier();
  narrowed_$function_$type(64u, count, stride, thread);
  narrowed_$function_$type(16u, count, stride, thread);
  narrowed_$function_$type(4u, count, stride, thread);
  let first = thread - thread / stride % count * stride;
  return fold_$function_$type(exchange_$type[first], 1u, count, stride, first);
}
