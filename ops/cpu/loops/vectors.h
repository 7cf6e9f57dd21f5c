// Vectors of the instruction set that this copy is compiled for, as the compilers' own vector types. The
// build defines TAPE_SET, the namespace that keeps the copies apart, and TAPE_LANES. Any width compiles for
// any processor, so the logic of a wide set can be tested on a machine that lacks it.
#pragma once

#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "base/dtype.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tape::cpu::TAPE_SET {

using Index = std::int64_t;

inline constexpr Index kLanes = TAPE_LANES;
inline constexpr Index kCacheLine = 64;

template <typename T, Index Lanes = kLanes>
using Vector [[gnu::vector_size(sizeof(T) * Lanes)]] = T;
using Floats = Vector<float>;
using Ints = Vector<std::int32_t>;
using Words = Vector<std::uint32_t>;
using Longs = Vector<std::uint64_t, kLanes / 2>;

template <Index Lanes = kLanes, typename T>
[[gnu::always_inline]] inline Vector<T, Lanes> load(const T* from) {
  Vector<T, Lanes> value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T, typename Value>
[[gnu::always_inline]] inline void store(T* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

template <typename T>
[[gnu::always_inline]] inline Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

/// Runs are short and many, so a call of memcpy would cost more than the copy.
template <Index Lanes = kLanes>
[[gnu::always_inline]] inline void copy_lines(float* to, Index to_pitch, const float* from, Index from_pitch,
                                              Index count, Index lines) {
  if (count >= Lanes) {
    for (Index line = 0; line < lines; ++line, to += to_pitch, from += from_pitch) {
      for (Index at = 0; at < count - Lanes; at += Lanes) {
        store(to + at, load<Lanes>(from + at));
        // This keeps compilers from making a call of the loop.
        asm volatile("");
      }
      store(to + count - Lanes, load<Lanes>(from + count - Lanes));
    }
  } else if constexpr (Lanes > 1) {
    copy_lines<Lanes / 2>(to, to_pitch, from, from_pitch, count, lines);
  }
}

/// The vector whose lane i is lane(i).
template <typename T, Index Lanes = kLanes, typename Lane>
[[gnu::always_inline]] inline Vector<T, Lanes> of_lanes(const Lane& lane) {
  return [&]<std::size_t... Each>(std::index_sequence<Each...>) { return Vector<T, Lanes>{lane(Each)...}; }
  (std::make_index_sequence<Lanes>());
}

/// a * b + c, rounded once.
[[gnu::always_inline]] inline Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__) && TAPE_LANES == 16
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__) && TAPE_LANES == 8
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__) && TAPE_LANES == 4
  return vfmaq_f32(c, a, b);
#else
  return of_lanes<float>([&](Index lane) { return __builtin_fmaf(a[lane], b[lane], c[lane]); });
#endif
}

/// Each lane of a and b is a pair of int16_t. This adds both products to c, and wraps.
[[gnu::always_inline]] inline Words multiply_add(Words a, Words b, Words c) {
#if defined(__AVX512BW__) && TAPE_LANES == 16
  return c + Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__) && TAPE_LANES == 8
  return c + Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
  return c + Words(Ints(a << 16) >> 16) * Words(Ints(b << 16) >> 16) +
         Words(Ints(a) >> 16) * Words(Ints(b) >> 16);
#endif
}

#if defined(__AVX512BW__) && TAPE_LANES == 16
/// Each lane of a is four uint8_t, and of b four int8_t. The caller must have found that the processor has
/// VNNI.
[[gnu::always_inline]] inline Ints multiply_add(Ints a, Ints b, Ints c) {
  asm("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
}
#endif

[[gnu::always_inline]] inline Longs multiply_low_halves(Longs values, std::uint32_t factor) {
#if defined(__AVX2__) && TAPE_LANES == 8
  return Longs(_mm256_mul_epu32(__m256i(values), __m256i(broadcast(factor))));
#else
  return of_lanes<std::uint64_t, kLanes / 2>(
      [&](Index lane) { return (values[lane] & 0xffffffffU) * factor; });
#endif
}

[[gnu::always_inline]] inline Floats widen_halves(Vector<std::uint16_t> halves) {
#if defined(__AVX512F__) && TAPE_LANES == 16
  return _mm512_cvtph_ps(__m256i(halves));
#elif defined(__F16C__) && TAPE_LANES == 8
  return _mm256_cvtph_ps(__m128i(halves));
#elif defined(__aarch64__) && TAPE_LANES == 4
  return vcvt_f32_f16(vreinterpret_f16_u16(halves));
#else
  return of_lanes<float>([&](Index lane) { return static_cast<float>(std::bit_cast<Half>(halves[lane])); });
#endif
}

/// Small integers as 32-bit ones. Compilers make one instruction of this, and several of a vector conversion.
template <Index Lanes = kLanes, typename T>
[[gnu::always_inline]] inline Vector<std::int32_t, Lanes> load_integers(const T* from) {
  return of_lanes<std::int32_t, Lanes>([&](Index lane) { return static_cast<std::int32_t>(from[lane]); });
}

[[gnu::always_inline]] inline Floats load_floats(const float* from) { return load(from); }
[[gnu::always_inline]] inline Floats load_floats(const BFloat* from) {
  return Floats(Words(load_integers(&from->bits)) << 16);
}
[[gnu::always_inline]] inline Floats load_floats(const Half* from) { return widen_halves(load(&from->bits)); }

/// Lane i of the result is lane Pick(i) of a followed by b.
template <auto Pick, typename Value>
[[gnu::always_inline]] inline Value shuffle(Value a, Value b) {
  return [&]<std::size_t... Each>(std::index_sequence<Each...>) {
    return __builtin_shufflevector(a, b, Pick(Each)...);
  }
  (std::make_index_sequence<sizeof a / sizeof a[0]>());
}

/// 16 bytes from each of Lanes / 4 places, which are `apart` bytes from each other.
template <Index Lanes>
[[gnu::always_inline]] inline Vector<float, Lanes> load_quads(const std::byte* from, Bytes apart) {
  if constexpr (Lanes == 4) {
    return load<4>(reinterpret_cast<const float*>(from));
  } else {
    const auto low = load_quads<Lanes / 2>(from, apart);
    const auto high = load_quads<Lanes / 2>(from + Lanes / 8 * apart, apart);
    return [&]<std::size_t... Each>(std::index_sequence<Each...>) {
      return __builtin_shufflevector(low, high, Each...);
    }
    (std::make_index_sequence<Lanes>());
  }
}

/// Where a lane comes from when two vectors' runs of `Run` lanes alternate, within each group of four lanes.
template <int Run, int Half>
constexpr int interleaved(int lane) {
  return lane / 4 * 4 + 2 * Half + (Run == 1 ? lane % 4 / 2 : lane % 2) + lane / Run % 2 * TAPE_LANES;
}

/// Reads four 32-bit words from each of kLanes lines. Lane i of result j is word j of line i.
[[gnu::always_inline]] inline std::array<Floats, 4> load_transposed(const void* from, Bytes pitch) {
  const auto quads = [&](Index line) {
    return load_quads<kLanes>(static_cast<const std::byte*>(from) + line * pitch, 4 * pitch);
  };
  const Floats a = shuffle<interleaved<1, 0>>(quads(0), quads(1));
  const Floats b = shuffle<interleaved<1, 1>>(quads(0), quads(1));
  const Floats c = shuffle<interleaved<1, 0>>(quads(2), quads(3));
  const Floats d = shuffle<interleaved<1, 1>>(quads(2), quads(3));
  return {shuffle<interleaved<2, 0>>(a, c), shuffle<interleaved<2, 1>>(a, c),
          shuffle<interleaved<2, 0>>(b, d), shuffle<interleaved<2, 1>>(b, d)};
}

/// Element `part` of those that each 32-bit word holds.
template <typename Stored>
[[gnu::always_inline]] inline Floats element_of(Floats words, Index part) {
  if constexpr (std::is_same_v<Stored, BFloat>) {
    return Floats(part == 0 ? Words(words) << 16 : Words(words) & 0xffff0000U);
  } else if constexpr (std::is_same_v<Stored, Half>) {
    return widen_halves(
        __builtin_convertvector(part == 0 ? Words(words) : Words(words) >> 16, Vector<std::uint16_t>));
  } else {
    return words;
  }
}

/// The address may lie past the operand, so it is not formed as a pointer into it.
[[gnu::always_inline]] inline void prefetch(const void* start, Bytes ahead) {
  const auto address = reinterpret_cast<std::uintptr_t>(start) + ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tape::cpu::TAPE_SET
