// FlashAttention's forward pass. Memory is linear in the length.
//
// Algorithm. A block takes kRows queries of one head, and each warp 16 of them. It walks the keys that they
// see in double-buffered tiles of kTile, with an online softmax.
//
// Limits. Heads of up to 256 features, in multiples of 16 bytes. It follows attention_tiles.cuh.

TAPE_INLINE void run(const u64* args, i32 group, bool) {
  const Problem p = problem_of(args);
  const u32 blocks = (p.query_count + kRows - 1) / kRows, head = group / blocks % (u32)p.heads,
            batch = group / blocks / (u32)p.heads;
  // Late queries see the most keys, so they start first.
  const i32 first_query = (blocks - 1 - group % blocks) * kRows,
            own_query = first_query + threadIdx.x / 32 * 16;
  const Tile<kRows> queries{tile_memory()};
  const auto keys = [&](int stage) {
    return Tile<kTile>{queries.start + queries.kElements + 2 * stage * Tile<kTile>::kElements};
  };
  const auto values = [&](int stage) { return Tile<kTile>{keys(stage).start + Tile<kTile>::kElements}; };
  await_previous_launch();
  copy_positions<kThreads>(queries, p.queries, batch, head, first_query, p.query_count);
  const i32 length = p.length(batch), start = p.first_key(first_query, length),
            end = p.end_key(min(first_query + kRows, p.query_count) - 1, length);
  const auto copy_stage = [&](int stage, i32 first) {
    copy_positions<kThreads>(keys(stage), p.keys, batch, head / (u32)p.run, first, end);
    copy_positions<kThreads>(values(stage), p.values, batch, head / (u32)p.run, first, end);
    commit_copies();
  };
  copy_stage(0, start);
  const i32 query = own_query + threadIdx.x % 32 / 4;
  const QueryRow rows[2] = {{p, (i32)batch, (i32)head, query, length},
                            {p, (i32)batch, (i32)head, query + 8, length}};

  OnlineSoftmax softmax;
  for (i32 first = start, stage = 0; first == start || first < end; first += kTile, stage ^= 1) {
    await_tiles();
    if (first + kTile < end)
      copy_stage(stage ^ 1, first + kTile);
    f32 scores[kTile / 8][4];
    set_dots(scores, queries, threadIdx.x / 32 * 16, keys(stage));
    await_products(scores);
    score_tile<kTile>(scores, p, rows, first);
    softmax.weigh<kTile>(scores, p, rows, first);
    add_mixture(softmax.sums, scores, values(stage));
    await_products(softmax.sums);
  }

  f32 factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const f32 total = across<1, 4>(softmax.totals[half]);
    factors[half] = (kDrops ? p.kept_scale : 1) / total;
    if (p.logsumexp != nullptr && threadIdx.x % 4 == 0 && query + 8 * half < p.query_count) {
      p.logsumexp[p.row(batch, head, query + 8 * half)] =
          softmax.largest[half] * (1 / kScoreUnit) + logf(total);
    }
  }
  store_positions(p.result, batch, head, own_query, p.query_count, softmax.sums, factors, queries);
}
