// A small GEMM in TF32 on mma.sync, where latency decides.
//
// Algorithm. Operands go straight from memory to registers, with all loads issued before the first product.
// `kShares` warps split the depth of a tile, each taking `kSteps` steps of 16, and the others take further
// columns.
//
// Limits. A depth of up to 1,024. Operands may have any strides.
//
// It follows tile_epilogue.cuh, and left_of(args, first_row) and right_of(args, first_column), which give a
// Matrix.

constexpr int kWarpColumns = kColumns / (kThreads / 32 / kShares);

// The order within a step does not matter, so a thread takes four neighbours. Past the depth they are zeros.
template <class Source>
TAPE_INLINE void load_four(f32 (&values)[4], const Source& matrix, i32 line, i32 at) {
  const f32* const start = matrix.start + min(matrix.first + line, matrix.lines - 1) * matrix.line_stride;
#pragma unroll
  for (f32& value : values)
    value = 0;
  if constexpr (Source::kBytes == 16) {
    if (at < matrix.depth)
      load_vector(values, start + at);
  } else {
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      if (at + lane < matrix.depth)
        values[lane] = start[(at + lane) * matrix.depth_stride];
    }
  }
}

template <int Eights, class Source>
TAPE_INLINE void load_steps(f32 (&all)[kSteps][Eights][4], const Source& matrix, i32 line, i32 at) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight)
      load_four(all[step][eight], matrix, line + 8 * eight, at + step * kShares * 16);
  }
}

TAPE_INLINE void run(const u64* args, i32 group, bool settled) {
  const u32 column_tiles = (columns(args) + kColumns - 1) / kColumns;
  const i32 first_row = group / column_tiles * kOwnRows, first_column = group % column_tiles * kColumns;
  const i32 share = threadIdx.x / 32 % kShares, own_column = threadIdx.x / 32 / kShares * kWarpColumns;
  const i32 line = threadIdx.x % 32 / 4, first_depth = share * 16 + threadIdx.x % 4 * 4;
  const auto left = left_of(args, first_row);
  const auto right = right_of(args, first_column + own_column);
  f32 lefts[kSteps][kOwnRows / 8][4], rights[kSteps][kWarpColumns / 8][4];

  warm(args, group);
  if (!settled)
    await_previous_launch();
  load_steps(rights, right, line, first_depth);
  await_previous_launch();
  load_steps(lefts, left, line, first_depth);
  TileEpilogue epilogue{args, first_row, first_column};
  epilogue.fetch_operands();

  f32 sums[kOwnRows / 16][kWarpColumns / 8][4] = {};
#pragma unroll
  for (int half = 0; half < 2 * kSteps; ++half) {
#pragma unroll
    for (int tile = 0; tile < kOwnRows / 16 * (kWarpColumns / 8); ++tile) {
      const int down = tile / (kWarpColumns / 8), eight = tile % (kWarpColumns / 8), lane = half % 2 * 2;
      const f32(&upper)[4] = lefts[half / 2][2 * down];
      const f32(&lower)[4] = lefts[half / 2][2 * down + 1];
      const f32(&other)[4] = rights[half / 2][eight];
      Mma<f32>::add(sums[down][eight],
                    {for_tf32(upper[lane]), for_tf32(lower[lane]), for_tf32(upper[lane + 1]),
                     for_tf32(lower[lane + 1])},
                    for_tf32(other[lane]), for_tf32(other[lane + 1]));
    }
  }

  f32* const partials = (f32*)block_memory;
#pragma unroll
  for (int down = 0; down < kOwnRows / 8; ++down) {
#pragma unroll
    for (int eight = 0; eight < kWarpColumns / 8; ++eight) {
      const f32 pair[2] = {sums[down / 2][eight][down % 2 * 2], sums[down / 2][eight][down % 2 * 2 + 1]};
      store_vector(partials + (share * kOwnRows + 8 * down + line) * kPitch + own_column + 8 * eight +
                       threadIdx.x % 4 * 2,
                   pair);
    }
  }
  __syncthreads();
  epilogue.run(partials);
}
