// Device functions for generated OpenCL C 1.2 kernels, in the form that ops/portable/prelude.h describes.
// $Value is a type as it is computed, and $Stored as it lies in memory. $Wrapping is an unsigned type for it.

// A product and a sum round separately, so a value that two kernels compute has the same bits in both.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define INLINE static inline __attribute__((always_inline))

// ------------------------------------------------------------------------------------------- Memory

INLINE $Value widen_Any($Stored stored) { return stored; }
INLINE float widen_bf16(ushort stored) { return as_float((uint)stored << 16); }
INLINE float widen_f16(ushort stored) { return vload_half(0, (const half*)&stored); }

INLINE $Stored narrow_Any($Value value) { return value; }
INLINE ushort narrow_bf16(float value) {
  const uint bits = as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}
INLINE ushort narrow_f16(float value) {
  ushort stored;
  vstore_half_rte(value, 0, (half*)&stored);
  return stored;
}

// ------------------------------------------------------------------------------------------- Faults

// The record is a site, an index and a limit. A site's number fits in its lower half.
INLINE bool is_healthy(const __global uint* fault) { return fault[0] == 0; }

INLINE long check_i64(long index, long limit, __global uint* fault, long site) {
  if (index >= 0 && index < limit) return index;
  if (atomic_cmpxchg(fault, 0u, (uint)site + 1) == 0) {
    ((__global long*)fault)[1] = index;
    ((__global long*)fault)[2] = limit;
  }
  return 0;
}

// ------------------------------------------------------------------------------------------- Floats

INLINE $Value exp_Float($Value a) { return exp(a); }
INLINE $Value expm1_Float($Value a) { return expm1(a); }
INLINE $Value log_Float($Value a) { return log(a); }
INLINE $Value log1p_Float($Value a) { return log1p(a); }
INLINE $Value sqrt_Float($Value a) { return sqrt(a); }
INLINE $Value rsqrt_Float($Value a) { return rsqrt(a); }
INLINE $Value sin_Float($Value a) { return sin(a); }
INLINE $Value cos_Float($Value a) { return cos(a); }
INLINE $Value tan_Float($Value a) { return tan(a); }
INLINE $Value asin_Float($Value a) { return asin(a); }
INLINE $Value acos_Float($Value a) { return acos(a); }
INLINE $Value atan_Float($Value a) { return atan(a); }
INLINE $Value sinh_Float($Value a) { return sinh(a); }
INLINE $Value cosh_Float($Value a) { return cosh(a); }
INLINE $Value asinh_Float($Value a) { return asinh(a); }
INLINE $Value acosh_Float($Value a) { return acosh(a); }
INLINE $Value atanh_Float($Value a) { return atanh(a); }
INLINE $Value erf_Float($Value a) { return erf(a); }
INLINE $Value floor_Float($Value a) { return floor(a); }
INLINE $Value ceil_Float($Value a) { return ceil(a); }
INLINE $Value trunc_Float($Value a) { return trunc(a); }
// Some libraries never quite reach 1.
INLINE $Value tanh_Float($Value a) { return fabs(a) > 20 ? sign(a) : tanh(a); }
INLINE $Value round_Float($Value a) { return rint(a); }
INLINE $Value negative_Float($Value a) { return -a; }
INLINE $Value abs_Float($Value a) { return fabs(a); }
INLINE $Value sigmoid_Float($Value a) { return 1 / (1 + exp(-a)); }
INLINE $Value add_Float($Value a, $Value b) { return a + b; }
INLINE $Value subtract_Float($Value a, $Value b) { return a - b; }
INLINE $Value multiply_Float($Value a, $Value b) { return a * b; }
INLINE $Value quotient_Float($Value a, $Value b) { return a / b; }
INLINE $Value fmod_Float($Value a, $Value b) { return fmod(a, b); }
INLINE $Value pow_Float($Value a, $Value b) { return pow(a, b); }
INLINE $Value atan2_Float($Value a, $Value b) { return atan2(a, b); }
INLINE $Value fma_Float($Value a, $Value b, $Value c) { return fma(a, b, c); }

// ----------------------------------------------------------------------------------------- Integers

INLINE $Value negative_Integer($Value a) { return 0 - ($Wrapping)a; }
INLINE $Value add_Integer($Value a, $Value b) { return ($Wrapping)a + ($Wrapping)b; }
INLINE $Value subtract_Integer($Value a, $Value b) { return ($Wrapping)a - ($Wrapping)b; }
INLINE $Value multiply_Integer($Value a, $Value b) { return ($Wrapping)a * ($Wrapping)b; }
INLINE $Value abs_Integer($Value a) { return a > 0 ? a : negative_$type(a); }

INLINE $Value quotient_Integer($Value a, $Value b) {
  if ($signed && b == ($Value)-1) return negative_$type(a);
  return b == 0 ? 0 : a / b;
}

INLINE $Value fmod_Integer($Value a, $Value b) { return b == 0 || ($signed && b == ($Value)-1) ? 0 : a % b; }

INLINE $Value pow_Integer($Value a, $Value b) {
  if (b < 0) return abs_$type(a) != 1 ? 0 : (b & 1) ? a : 1;
  $Value result = 1;
  // The trip count is the same for every thread, as drivers for CPUs need.
  for (int bit = 0; bit < $bits; ++bit, b >>= 1, a = multiply_$type(a, a)) {
    result = (b & 1) ? multiply_$type(result, a) : result;
  }
  return result;
}

INLINE bool bitwise_not_bool(bool a) { return !a; }
INLINE $Value bitwise_not_Integer($Value a) { return ~a; }
INLINE $Value bitwise_and_Any($Value a, $Value b) { return a & b; }
INLINE $Value bitwise_or_Any($Value a, $Value b) { return a | b; }
INLINE $Value bitwise_xor_Any($Value a, $Value b) { return a ^ b; }
INLINE $Value left_shift_Integer($Value a, $Value b) { return ($Wrapping)b < $bits ? ($Wrapping)a << b : 0; }
INLINE $Value right_shift_Integer($Value a, $Value b) { return ($Wrapping)b < $bits ? a >> b : a >> ($bits - 1) >> 1; }

// Philox4x32-10, in the order of ops/definitions/philox.h.
INLINE uint random_bits_u64(ulong seed, ulong position) {
  const ulong block = position >> 2;
  uint4 words = (uint4)((uint)(block >> 16), (uint)(block >> 48), (uint)block & 0xffff, 0);
  for (uint turn = 0; turn < 10; ++turn) {
    const ulong first = 0xd2511f53ul * words.x;
    const ulong second = 0xcd9e8d57ul * words.z;
    words = (uint4)((uint)(second >> 32) ^ words.y ^ ((uint)seed + turn * 0x9e3779b9u), (uint)second,
                    (uint)(first >> 32) ^ words.w ^ ((uint)(seed >> 32) + turn * 0xbb67ae85u), (uint)first);
  }
  return position & 2 ? (position & 1 ? words.w : words.z) : (position & 1 ? words.y : words.x);
}

// ---------------------------------------------------------------------------------------- All types

INLINE $Value minimum_Any($Value a, $Value b) { return (a < b) | (a != a) ? a : b; }
INLINE $Value maximum_Any($Value a, $Value b) { return (a > b) | (a != a) ? a : b; }
INLINE $Value relu_Any($Value a) { return a <= 0 ? 0 : a; }
INLINE $Value sign_Any($Value a) { return a > 0 ? 1 : (a < 0 ? -1 : a); }
INLINE bool equal_Any($Value a, $Value b) { return a == b; }
INLINE bool not_equal_Any($Value a, $Value b) { return a != b; }
INLINE bool less_Any($Value a, $Value b) { return a < b; }
INLINE bool less_equal_Any($Value a, $Value b) { return a <= b; }
INLINE $Value where_Any(bool condition, $Value a, $Value b) { return condition ? a : b; }

// --------------------------------------------------------------------------------------- Reductions

// Joins `value` over `count` threads that lie `stride` apart, always in the same order, and gives each of them
// the result. The first 16 join the rest, and then all join those. Every thread of the group must call it.
INLINE $Value across_Function_Any($Value value, int count, int stride, int thread, __local ulong* memory) {
  __local $Stored* exchange = (__local $Stored*)memory;
  const int part = thread / stride % count;
  const int first = thread - part * stride;
  barrier(CLK_LOCAL_MEM_FENCE);
  exchange[thread] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (count > 16) {
    if (part < 16) {
      for (int other = 16; other < count; other += 16) value = $function_$type(value, exchange[thread + other * stride]);
      exchange[thread] = value;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  value = exchange[first];
  for (int other = 1; other < count && other < 16; ++other) value = $function_$type(value, exchange[first + other * stride]);
  return value;
}
