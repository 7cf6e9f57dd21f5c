// tiled_gemm.cuh's main loop on Hopper. Each warpgroup multiplies 64 rows by all columns with wgmma, which
// reads both operands from shared memory and runs while the next stage is being requested.
//
// It follows multiply(sums, left, right), which is one instruction on two descriptors.

struct Accumulators {
  f32 sums[kColumns / 2] = {};

  // Before the barrier, each thread makes its own copies visible to the tensor cores.
  template <class Left, class Right>
  TAPE_INLINE void publish(u8* slot) {
    if constexpr (sizeof(Stored) == 4) {
      Left::round(slot);
      Right::round(slot + kRows * 128);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  TAPE_MEMBER void start(const u8* slot) {
    const u64 own_lines = descriptor_of(shared_address(slot + threadIdx.x / 128 * 64 * 128));
    const u64 all_columns = descriptor_of(shared_address(slot + kRows * 128));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter)
      multiply(sums, own_lines + 2 * quarter, all_columns + (kNMajor ? 128 : 2) * quarter);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  // With a slot to spare, this turn's products may run on into the next turn.
  TAPE_MEMBER void end(const u8*) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kSlots - kAhead == 1 ? 0 : 1) : "memory");
  }

  TAPE_MEMBER void settle() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (f32& sum : sums)
      asm volatile("" : "+f"(sum)::"memory");
  }

  template <class Visit>
  TAPE_MEMBER void for_each_pair(Visit visit) const {
#pragma unroll
    for (int index = 0; index < kColumns / 4; ++index) {
      const int half = index / (kColumns / 8), eight = index % (kColumns / 8);
      visit(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half, 8 * eight + threadIdx.x % 4 * 2,
            {sums[4 * eight + 2 * half], sums[4 * eight + 2 * half + 1]});
    }
  }
};
