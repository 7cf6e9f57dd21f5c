// Attention's two kinds of product on mma.sync, where each warp works on 16 rows by itself.
//
// Layout. A tile in shared memory has a row for each position, zero-padded to a multiple of 16 features, and
// then by 16 bytes so that ldmatrix meets no bank conflict. f32 runs as three TF32 products of each operand's
// high and low parts, which is as accurate as f32, or as one if kTf32.
//
// It follows mma.cuh and attention.cuh.

constexpr bool kSingle = sizeof(Stored) == 4;
constexpr int kPadded = (kSize + 15) / 16 * 16, kPitch = kPadded + kChunk;

typedef f32 Features[kPadded / 8][4];

template <int Rows>
struct Tile {
  static constexpr int kElements = Rows * kPitch;
  Stored* start;

  TAPE_MEMBER Stored* at(u32 row, u32 feature) const { return start + row * kPitch + feature; }
};

TAPE_INLINE Stored* tile_memory() { return (Stored*)block_memory; }
TAPE_INLINE void publish_copies() {}
template <class... Sums>
TAPE_INLINE void await_products(Sums&...) {}

TAPE_INLINE u32 high_part(u32 bits) { return for_tf32(__uint_as_float(bits)) & 0xffffe000u; }
TAPE_INLINE u32 low_part(u32 bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(high_part(bits)));
}

TAPE_INLINE void multiply(f32 (&sums)[4], const u32 (&left)[4], u32 near, u32 far) {
  if constexpr (!kSingle) {
    Mma<Stored>::add(sums, left, near, far);
  } else {
    const u32 high[4] = {high_part(left[0]), high_part(left[1]), high_part(left[2]), high_part(left[3])};
    if constexpr (!kTf32) {
      const u32 low[4] = {low_part(left[0]), low_part(left[1]), low_part(left[2]), low_part(left[3])};
      Mma<f32>::add(sums, low, high_part(near), high_part(far));
      Mma<f32>::add(sums, high, low_part(near), low_part(far));
    }
    Mma<f32>::add(sums, high, high_part(near), high_part(far));
  }
}

// dots = own[first_row : first_row + 16] @ other.T
template <int Rows, int Count>
TAPE_INLINE void set_dots(f32 (&dots)[Count / 8][4], Tile<Rows> own, u32 first_row, Tile<Count> other) {
  const u32 lane = threadIdx.x % 32;
  const u32 left_row = shared_address(own.at(first_row + lane % 16, lane / 16 * kChunk));
  const u32 right_row = shared_address(other.at(lane / 16 * 8 + lane % 8, lane / 8 % 2 * kChunk));
#pragma unroll
  for (int index = 0; index < Count / 2; ++index)
    dots[index / 4][index % 4] = 0;
#pragma unroll
  for (int step = 0; step < kPadded / kChunk / 2; ++step) {
    u32 left[4];
    load_matrices<false>(left, left_row + 32 * step);
#pragma unroll
    for (int sixteen = 0; sixteen < Count / 16; ++sixteen) {
      u32 right[4];
      load_matrices<false>(right, right_row + sixteen * 16 * kPitch * sizeof(Stored) + 32 * step);
      multiply(dots[2 * sixteen], left, right[0], right[1]);
      multiply(dots[2 * sixteen + 1], left, right[2], right[3]);
    }
  }
}

// sums += weights[16, Count] @ other[Count, features]
template <int Count, class Element = Stored>
TAPE_INLINE void add_mixture(Features& sums, const f32 (&weights)[Count / 8][4], Tile<Count> tile) {
  const Element* const other = tile.start;
  const u32 lane = threadIdx.x % 32;
  if constexpr (sizeof(Element) == 4) {
    // Tensor cores truncate as they add, so a long sum is kept outside them.
#pragma unroll
    for (int eight = 0; eight < kPadded / 8; ++eight) {
      f32 own[4] = {};
#pragma unroll
      for (int step = 0; step < Count / 8; ++step) {
        // Depths t and t + 4 stand for rows 2t and 2t + 1, whose weights this thread has.
        const u32(&bits)[4] = (const u32(&)[4])weights[step];
        const u32* const column =
            (const u32*)other + (8 * step + lane % 4 * 2) * kPitch + 8 * eight + lane / 4;
        multiply(own, {bits[0], bits[2], bits[1], bits[3]}, column[0], column[kPitch]);
      }
#pragma unroll
      for (int index = 0; index < 4; ++index)
        sums[eight][index] += own[index];
    }
  } else {
    const u32 right_row = shared_address(other + lane % 16 * kPitch + lane / 16 * 8);
#pragma unroll
    for (int step = 0; step < Count / 16; ++step) {
      const f32(&near)[4] = weights[2 * step];
      const f32(&far)[4] = weights[2 * step + 1];
      const u32 left[4] = {packed(Element(), near[0], near[1]), packed(Element(), near[2], near[3]),
                           packed(Element(), far[0], far[1]), packed(Element(), far[2], far[3])};
#pragma unroll
      for (int sixteen = 0; sixteen < kPadded / 16; ++sixteen) {
        u32 right[4];
        load_matrices<true>(right, right_row + step * 32 * kPitch + sixteen * 32);
        multiply(sums[2 * sixteen], left, right[0], right[1]);
        multiply(sums[2 * sixteen + 1], left, right[2], right[3]);
      }
    }
  }
}
