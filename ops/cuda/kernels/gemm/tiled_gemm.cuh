// A tiled GEMM on tensor cores. With Patches as its left operand it is an implicit-GEMM convolution.
//
// Algorithm. A block takes a tile of kRows by kColumns, and walks the depth through a ring of kSlots stages
// that cp.async fills kAhead turns early. With split-K, the kShares blocks of a cluster share the depth, and
// then deal out the tile's rows through distributed shared memory. The first stages of the right operand,
// usually weights, are copied before the launch ahead has ended.
//
// Limits. Offsets are 32-bit, and rows are aligned to 4 bytes or more.
//
// It follows tile_epilogue.cuh, wgmma_loop.cuh or mma_loop.cuh, and left_of(args, first_row) and
// right_of(args, first_column), which give a Matrix, NMajor or Patches.

constexpr int kSlotBytes = (kRows + (kNMajor && kColumns < 64 ? 64 : kColumns)) * 128;

TAPE_INLINE void run(const u64* args, i32 group, bool settled) {
  typedef Cluster<kShares> Blocks;
  u8* const slots = block_memory + (-shared_address(block_memory) & 1023);
  const u32 column_tiles = (columns(args) + kColumns - 1) / kColumns, tile = (u32)group / kShares,
            rank = (u32)group % kShares;
  const i32 first_row = tile / column_tiles * kRows, first_column = tile % column_tiles * kColumns;
  const i32 turns = (depth(args) + kShares * kTileDepth - 1) / (kShares * kTileDepth),
            first_depth = rank * turns * kTileDepth;
  const auto left = left_of(args, first_row);
  const auto right = right_of(args, first_column);

  Blocks::arrive();
  warm(args, group);
  if (!settled)
    await_previous_launch();
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn) {
    if (turn < turns)
      right.copy(slots + turn * kSlotBytes + kRows * 128, first_depth + turn * kTileDepth);
  }
  await_previous_launch();
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn) {
    if (turn < turns)
      left.copy(slots + turn * kSlotBytes, first_depth + turn * kTileDepth);
    commit_copies();
  }

  TileEpilogue epilogue{args, first_row + (i32)rank * kOwnRows, first_column};
  if (kVisits <= 4)
    epilogue.fetch_operands();

  Accumulators sums;
#pragma unroll 1
  for (i32 turn = 0; turn < turns; ++turn) {
    u8* const slot = slots + (u32)turn % kSlots * kSlotBytes;
    await_copies<kAhead - 1>();
    Accumulators::publish<decltype(left)::Own, decltype(right)::Own>(slot);
    __syncthreads();
    sums.start(slot);
    // Every warp was done with this slot before the barrier.
    if (turn + kAhead < turns) {
      u8* const next = slots + (u32)(turn + kAhead) % kSlots * kSlotBytes;
      left.copy(next, first_depth + (turn + kAhead) * kTileDepth);
      right.copy(next + kRows * 128, first_depth + (turn + kAhead) * kTileDepth);
    }
    commit_copies();
    sums.end(slot);
  }
  sums.settle();

  Partial* const partials = (Partial*)(slots + (kShares > 1 ? kSlots * kSlotBytes : 0));
  // Without split-K the sums take the stages' place, once every warp is done with those.
  if (kShares == 1)
    __syncthreads();
  Blocks::await();
  sums.for_each_pair([&](u32 line, u32 column, const f32(&pair)[2]) {
    store_vector(
        Blocks::in_block(partials, line / kOwnRows) + (rank * kOwnRows + line % kOwnRows) * kPitch + column,
        pair);
  });
  if (kVisits > 4)
    epilogue.fetch_operands();
  Blocks::gather();
  epilogue.run(partials);
}
