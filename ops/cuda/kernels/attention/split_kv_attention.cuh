// Attention for a few queries over a long cache, split along the keys ("flash-decoding"). It reads each valid
// key and value once.
//
// Algorithm. The queries of all heads that share a key head are the rows of one mma.sync tile. The keys are
// cut into slices of a fixed length, so a row's bits depend on neither the batch nor the capacity. A tile's
// blocks take its slices in turn, each warp a quarter of one, and leave a Partial for each in the workspace.
// Those are then merged by their largest scores: by the same blocks if they are a cluster of kCluster, or
// else by a second launch (kMergesOnly). One slice needs no merge.
//
// Limits. Heads of up to 256 features, in multiples of 16 bytes. It follows partial_attention.cuh, and
// tile_blocks(args) and partials(args).

// Up to 16 rows, each a query and a head, that share a key head.
struct RowTile {
  const Problem& p;
  i32 batch, key_head, first_row, rows, record_rows;
  f32* records;
  i32 length, first_slice, end_slice;

  TAPE_MEMBER RowTile(const Problem& problem, u32 number, f32* all) : p(problem) {
    const u32 all_rows = p.query_count * p.run, tiles = (all_rows + 15) / 16,
              key_heads = (u32)p.heads / (u32)p.run;
    batch = number / tiles / key_heads, key_head = number / tiles % key_heads,
    first_row = number % tiles * 16;
    rows = min(all_rows - first_row, 16), record_rows = min(all_rows, 16);
    records = all + (i64)number * ((p.capacity + kSliceKeys - 1) / kSliceKeys) * record_rows * kRecord;
  }
  TAPE_MEMBER void read_length() {
    length = p.length(batch), first_slice = p.first_key(0, length) / kSliceKeys;
    end_slice = max((p.end_key(p.query_count - 1, length) + kSliceKeys - 1) / kSliceKeys, first_slice + 1);
  }
  TAPE_MEMBER bool is_one_slice() const { return end_slice == first_slice + 1; }
  TAPE_MEMBER i32 query(u32 row) const { return (first_row + row) / (u32)p.run; }
  TAPE_MEMBER i32 head(u32 row) const { return key_head * p.run + (first_row + row) % (u32)p.run; }
  TAPE_MEMBER f32* record(i32 slice, i32 row) const {
    return records + ((i64)slice * record_rows + row) * kRecord;
  }

  TAPE_MEMBER void store_result(i32 row, int feature, Partial whole) const {
#pragma unroll
    for (f32& sum : whole.sums)
      sum /= whole.total;
    store_vector(p.result.at(batch, head(row)) + query(row) * p.result.position + feature, whole.sums);
  }

  // A warp takes 32 features of a row, and each quarter of it every fourth slice.
  TAPE_MEMBER void merge_slices(i32 first_warp, i32 warps) const {
    constexpr int kPieces = (kSize + 31) / 32;
    for (i32 task = first_warp + threadIdx.x / 32; task < rows * kPieces; task += warps) {
      const i32 row = task / kPieces, feature = task % kPieces * 32 + threadIdx.x % 8 * 4;
      Partial whole;
#pragma unroll 8
      for (i32 slice = first_slice + threadIdx.x % 32 / 8; slice < end_slice; slice += 4) {
        whole.merge(Partial::read(record(slice, row), min(feature, kSize - 4)));
      }
      whole.merge(whole.of_lane(8));
      whole.merge(whole.of_lane(16));
      if (threadIdx.x % 32 < 8 && feature < kSize)
        store_result(row, feature, whole);
    }
  }
};

// Leaves the warp's rows of partial results where its keys were.
TAPE_INLINE void attend_quarter(const RowTile& tile, const QueryRow (&rows)[2], i32 first,
                                bool queries_arrive) {
  const Problem& p = tile.p;
  const Tile<kWarpKeys> keys{warp_memory(threadIdx.x / 32)}, values{keys.start + keys.kElements};
  copy_positions<32>(keys, p.keys, tile.batch, tile.key_head, first, tile.length);
  commit_copies();
  copy_positions<32>(values, p.values, tile.batch, tile.key_head, first, tile.length);
  commit_copies();
  await_copies<1>();
  if (queries_arrive)
    __syncthreads();
  __syncwarp();
  f32 scores[kWarpKeys / 8][4];
  OnlineSoftmax softmax;
  set_dots(scores, Tile<16>{tile_memory()}, 0, keys);
  score_tile<kWarpKeys>(scores, p, rows, first);
  softmax.weigh<kWarpKeys>(scores, p, rows, first);
  await_copies<0>();
  __syncwarp();
  add_mixture(softmax.sums, scores, values);
  __syncwarp();
  store_quarter(softmax);
}

TAPE_INLINE void merge_quarters(const RowTile& tile, i32 slice) {
  for (i32 item = threadIdx.x; item < tile.rows * (kSize / 4); item += kThreads) {
    const i32 row = item / (kSize / 4), feature = item % (kSize / 4) * 4;
    const Partial whole = merged_quarters(row, feature);
    if (tile.is_one_slice()) {
      tile.store_result(row, feature, whole);
      continue;
    }
    whole.write(tile.record(slice, row), feature);
  }
}

// Brings a slice into the L2 cache, which is safe while the launch ahead still writes the newest key.
TAPE_INLINE void prefetch_slice(const RowTile& tile, i32 slice) {
  constexpr int kLines = (kSize * sizeof(Stored) + 127) / 128;
  const Problem& p = tile.p;
  for (i32 line = threadIdx.x; line < kSliceKeys * kLines && slice * kSliceKeys + line / kLines < tile.length;
       line += kThreads) {
    const i64 key = slice * kSliceKeys + line / kLines, feature = line % kLines * (128 / sizeof(Stored));
    prefetch(p.keys.at(tile.batch, tile.key_head) + key * p.keys.position + feature);
    prefetch(p.values.at(tile.batch, tile.key_head) + key * p.values.position + feature);
  }
}

TAPE_INLINE void run(const u64* args, i32 group, bool settled) {
  const Problem p = problem_of(args);
  const u32 blocks = tile_blocks(args), rank = group % blocks;
  RowTile tile(p, group / blocks, partials(args));
  if (!settled)
    await_previous_launch();
  tile.read_length();
  if constexpr (kMergesOnly) {
    await_previous_launch();
    if (!tile.is_one_slice())
      tile.merge_slices(rank * kWarps, blocks * kWarps);
    return;
  }
  const i32 own_first = tile.first_slice + rank;
  // Only the first wave of blocks has time to spare.
  if (group < kEarlyBlocks)
    prefetch_slice(tile, own_first);
  await_previous_launch();
  if (own_first < tile.end_slice) {
    copy_rows<kThreads>(Tile<16>{tile_memory()}, tile.rows, [&](u32 row) {
      return p.queries.at(tile.batch, tile.head(row)) + tile.query(row) * p.queries.position;
    });
  }
  const i32 upper = min((i32)threadIdx.x % 32 / 4, tile.rows - 1), lower = min(upper + 8, tile.rows - 1);
  const QueryRow rows[2] = {{p, tile.batch, tile.head(upper), tile.query(upper), tile.length},
                            {p, tile.batch, tile.head(lower), tile.query(lower), tile.length}};
  for (i32 slice = own_first; slice < tile.end_slice; slice += blocks) {
    // The last slice's partial results lie where these keys go.
    if (slice > own_first)
      __syncthreads();
    attend_quarter(tile, rows, slice * kSliceKeys + threadIdx.x / 32 * kWarpKeys, slice == own_first);
    __syncthreads();
    merge_quarters(tile, slice);
  }
  if constexpr (kCluster > 0) {
    if (tile.is_one_slice())
      return;
    Cluster<kCluster>::gather();
    tile.merge_slices(rank * kWarps, kCluster * kWarps);
  }
}
