// How a team of blocks shares a vector of `Count` floats at each turn, through device memory.
//
// Each value shares a word with the number of its turn, so a reader polls the values themselves and needs no
// fence. Turns use two copies of the vector by turns. That is enough if every block posts something at each
// turn, and does so only after all its threads have collected the turn before.
//
// Blocks are numbered in the order in which they start. Only the latest team can then lack members, and it
// gets them when an earlier one ends, so the grid need not fit on the GPU at once.
//
// The memory must be zeroed. It has 128 bytes for the count of blocks, and then each team's two vectors.
template <int Count, int Threads>
struct Mailbox {
  u64* words;

  // Gives the block's number. All its threads call this.
  TAPE_MEMBER i32 join(u8* memory, i32 team_blocks) {
    __shared__ i32 number;
    if (threadIdx.x == 0)
      number = atomicAdd((u32*)memory, 1);
    __syncthreads();
    words = (u64*)(memory + 128) + (i64)(number / team_blocks) * 2 * Count;
    return number;
  }

  TAPE_MEMBER void post(i32 turn, u32 at, f32 value) const {
    const u64 word = (u64)(turn + 1) << 32 | __float_as_uint(value);
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(words + turn % 2 * Count + at), "l"(word)
                 : "memory");
  }

  // The block's threads share out the values, and call `take(at, value)` for each.
  template <class Take>
  TAPE_MEMBER void collect(i32 turn, Take take) const {
    // A thread has up to eight loads in flight.
    constexpr int kEach = (Count + Threads - 1) / Threads, kRounds = (kEach + 7) / 8;
    constexpr int kBatch = (kEach + kRounds - 1) / kRounds;
    constexpr bool kWhole = Count == kRounds * kBatch * Threads;
    const u64* vector = words + turn % 2 * Count;
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const auto place = [&](int each) {
        const u32 at = (round * kBatch + each) * Threads + threadIdx.x;
        return kWhole ? at : min(at, Count - 1u);
      };
      u64 seen[kBatch];
      // A warp's lanes leave together. If they leave one by one, NVRTC 13.0 does not always join them again
      // before the next barrier, and the team then waits for ever.
      for (bool missing = true; missing; missing = __any_sync(0xffffffffu, missing)) {
        missing = false;
#pragma unroll
        for (int each = 0; each < kBatch; ++each)
          asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];"
                       : "=l"(seen[each])
                       : "l"(vector + place(each))
                       : "memory");
#pragma unroll
        for (int each = 0; each < kBatch; ++each)
          missing |= (i32)(seen[each] >> 32) != turn + 1;
      }
#pragma unroll
      for (int each = 0; each < kBatch; ++each) {
        const u32 at = (round * kBatch + each) * Threads + threadIdx.x;
        if (kWhole || at < Count)
          take(at, __uint_as_float((u32)seen[each]));
      }
    }
  }
};
