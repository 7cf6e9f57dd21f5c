// A product of narrow floats on Hopper's warpgroup instructions. A block takes a tile of kRows by kColumns, and the
// `kShares` blocks of a cluster share its depth and then deal out its rows.
//
// It follows tile_ending.cuh, and
//   left_of(words, first_row), right_of(words, first_column)   a Matrix, Sideways or Patches
//   multiply(sums, left, right)                                one instruction, on two descriptors

constexpr int kSlotBytes = (kRows + (kSideways && kColumns < 64 ? 64 : kColumns)) * 128;

TAPE_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

TAPE_INLINE void run(const u64* words, i32 group, bool settled) {
  typedef Cluster<kShares> Blocks;
  u8* const slots = block_memory + (-shared_address(block_memory) & 1023);
  const u32 column_tiles = (columns(words) + kColumns - 1) / kColumns, tile = (u32)group / kShares, rank = (u32)group % kShares;
  const i32 first_row = tile / column_tiles * kRows, first_column = tile % column_tiles * kColumns;
  const i32 turns = (depth(words) + kShares * kTileDepth - 1) / (kShares * kTileDepth), first_depth = rank * turns * kTileDepth;
  const auto left = left_of(words, first_row);
  const auto right = right_of(words, first_column);

  Blocks::arrive();
  warm(words, group);
  if (!settled) follow();
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn) {
    if (turn < turns) right.copy(slots + turn * kSlotBytes + kRows * 128, first_depth + turn * kTileDepth);
  }
  follow();
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn) {
    if (turn < turns) left.copy(slots + turn * kSlotBytes, first_depth + turn * kTileDepth);
    commit_copies();
  }

  Ending ending{words, first_row + (i32)rank * kOwnRows, first_column};
  if (kVisits <= 4) ending.fetch_operands();

  f32 sums[kColumns / 2] = {};
#pragma unroll 1
  for (i32 turn = 0; turn < turns; ++turn) {
    u8* const slot = slots + (u32)turn % kSlots * kSlotBytes;
    asm volatile("cp.async.wait_group %0;" ::"n"(kAhead - 1) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const u64 own_lines = descriptor_of(shared_address(slot + threadIdx.x / 128 * 64 * 128));
    const u64 all_columns = descriptor_of(shared_address(slot + kRows * 128));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) multiply(sums, own_lines + 2 * quarter, all_columns + (kSideways ? 128 : 2) * quarter);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    // Every warp was done with this slot before the barrier.
    if (turn + kAhead < turns) {
      u8* const next = slots + (u32)(turn + kAhead) % kSlots * kSlotBytes;
      left.copy(next, first_depth + (turn + kAhead) * kTileDepth);
      right.copy(next + kRows * 128, first_depth + (turn + kAhead) * kTileDepth);
    }
    commit_copies();
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kSlots - kAhead == 1 ? 0 : 1) : "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");

  Partial* const partials = (Partial*)(slots + (kShares > 1 ? kSlots * kSlotBytes : 0));
  if (kShares == 1) __syncthreads();
  Blocks::await();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 line = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
    Partial* const to = Blocks::in_block(partials, line / kOwnRows) + (rank * kOwnRows + line % kOwnRows) * kPitch + threadIdx.x % 4 * 2;
#pragma unroll
    for (int eight = 0; eight < kColumns / 8; ++eight) {
      const f32 pair[2] = {sums[4 * eight + 2 * half], sums[4 * eight + 2 * half + 1]};
      store_vector(to + 8 * eight, pair);
    }
  }
  if (kVisits > 4) ending.fetch_operands();
  Blocks::gather();
  ending.run(partials);
}
