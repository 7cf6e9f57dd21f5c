// What the kernels that passes.h launches share: their pointer arguments, wide accesses, and the types of
// sums.

// An argument that becomes whichever pointer its field is.
struct GlobalAddress {
  u64 address;
  template <class T>
  TAPE_MEMBER operator T*() const {
    return global<T>(address);
  }
};

// `Count` neighbouring elements that are read or written by one instruction.
template <class T, int Count>
struct alignas(sizeof(T) * Count > 16 ? 16 : sizeof(T) * Count) Pack {
  T at[Count];
};

template <int Count, class T>
TAPE_INLINE Pack<T, Count> load_pack(const T* from) {
  Pack<T, Count> pack;
  if constexpr (Count == 1) {
    pack.at[0] = *from;
  } else {
    Vector<T, Count> whole;
#pragma unroll
    for (int unit = 0; unit < whole.kUnits; ++unit)
      whole.units[unit] = ((const typename Vector<T, Count>::Unit*)from)[unit];
#pragma unroll
    for (int lane = 0; lane < Count; ++lane)
      pack.at[lane] = whole.lanes[lane];
  }
  return pack;
}

// The type in which elements are added up. Integers wrap, so they are added without a sign.
template <class Stored>
struct Summed {
  typedef u32 type;
};
template <>
struct Summed<i64> {
  typedef u64 type;
};
template <>
struct Summed<u64> {
  typedef u64 type;
};
template <>
struct Summed<f64> {
  typedef f64 type;
};
template <>
struct Summed<f32> {
  typedef f32 type;
};
template <>
struct Summed<f16> {
  typedef f32 type;
};
template <>
struct Summed<bf16> {
  typedef f32 type;
};

template <class Sum, int Count, class Stored>
TAPE_INLINE void load_terms(Sum (&terms)[Count], const Stored* from) {
  const Pack<Stored, Count> pack = load_pack<Count>(from);
#pragma unroll
  for (int lane = 0; lane < Count; ++lane)
    terms[lane] = (Sum)widen(pack.at[lane]);
}

template <class Sum, int Count, class Stored>
TAPE_INLINE void store_sums(Stored* to, const Sum (&sums)[Count]) {
  typedef decltype(widen(*to)) Value;
  Value values[Count];
#pragma unroll
  for (int lane = 0; lane < Count; ++lane)
    values[lane] = (Value)sums[lane];
  if constexpr (Count == 1)
    narrow(*to, values[0]);
  else
    store_vector(to, values);
}

struct ClearArguments {
  u32* words;
  i64 count;
};

// Zeroes the counters and flags through which the blocks of a later launch communicate.
TAPE_INLINE void clear_words(const ClearArguments& a) {
  const i64 word = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (word < a.count)
    a.words[word] = 0;
}
