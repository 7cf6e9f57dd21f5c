// tiled_gemm.cuh's main loop on GPUs without wgmma. Warps read the same swizzled tiles with ldmatrix, and
// multiply with mma.sync. A warp takes 32 rows of half the columns, or in a narrow tile 16 rows of them all.

struct Accumulators {
  static constexpr int kAcross = kColumns >= 32 ? 2 : 1, kDown = kAcross, kEights = kColumns / kAcross / 8;
  f32 sums[kDown][kEights][4] = {};

  TAPE_INLINE u32 first_row() { return threadIdx.x / 32 / kAcross * 16 * kDown; }
  TAPE_INLINE u32 first_column() { return threadIdx.x / 32 % kAcross * 8 * kEights; }

  // Four matrices, of which this lane names one 16-byte piece.
  template <bool Transposed>
  TAPE_INLINE void load(u32 (&to)[4], u32 tile, u32 line, u32 piece) {
    load_matrices<Transposed>(to, tile + line * 128 + (piece ^ line % 8) * 16);
    if constexpr (sizeof(Stored) == 4) {
#pragma unroll
      for (u32& bits : to)
        bits = for_tf32(__uint_as_float(bits));
    }
  }

  template <class Left, class Right>
  TAPE_INLINE void publish(u8*) {}
  TAPE_MEMBER void start(const u8*) {}
  TAPE_MEMBER void settle() {}

  // The next stage has been requested by now, and arrives meanwhile.
  TAPE_MEMBER void end(const u8* slot) {
    const u32 lane = threadIdx.x % 32, lefts = shared_address(slot), rights = lefts + kRows * 128;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      u32 left[kDown][4];
#pragma unroll
      for (int down = 0; down < kDown; ++down)
        load<false>(left[down], lefts, first_row() + 16 * down + lane % 16, 2 * quarter + lane / 16);
#pragma unroll
      for (int eight = 0; eight < kEights; eight += 2) {
        const u32 column = first_column() + 8 * eight + (kEights > 1 ? lane / 16 * 8 : 0);
        u32 right[4];
        if constexpr (kNMajor)
          load<true>(right, rights, column / 64 * 64 + 16 * quarter + lane % 16, column % 64 / 8);
        else
          load<false>(right, rights, column + lane % 8, 2 * quarter + lane / 8 % 2);
#pragma unroll
        for (int down = 0; down < kDown; ++down) {
          Mma<Stored>::add(sums[down][eight], left[down], right[0], right[1]);
          if (kEights > 1)
            Mma<Stored>::add(sums[down][(eight + 1) % kEights], left[down], right[2], right[3]);
        }
      }
    }
  }

  template <class Visit>
  TAPE_MEMBER void for_each_pair(Visit visit) const {
#pragma unroll
    for (int index = 0; index < 2 * kDown * kEights; ++index) {
      const int eight = index % kEights, half = index / kEights % 2, down = index / kEights / 2;
      visit(first_row() + 16 * down + 8 * half + threadIdx.x % 32 / 4,
            first_column() + 8 * eight + threadIdx.x % 4 * 2,
            {sums[down][eight][2 * half], sums[down][eight][2 * half + 1]});
    }
  }
};
