// FlashAttention's backward pass, first launch: the queries' gradient. Each launch owns what it writes, so
// there are no atomics and results repeat. The price is that both compute the scores.
//
// Algorithm. A block takes kRows queries of one head, and each warp 16. With P = exp(score - logsumexp) and
// delta = dO . O, it adds dS @ K over double-buffered tiles of keys, where dS = P * (dO @ V.T - delta). It
// leaves each query's Statistics in the workspace for flash_key_gradient.cuh.
//
// Limits. Heads of up to 128 features, in multiples of 16 bytes. It follows attention_tiles.cuh, and
// gradients_of(args).

TAPE_INLINE void run(const u64* args, i32 group, bool) {
  const Problem p = problem_of(args);
  const Gradients d = gradients_of(args);
  const u32 blocks = (p.query_count + kRows - 1) / kRows, head = group / blocks % (u32)p.heads,
            batch = group / blocks / (u32)p.heads;
  const i32 first_query = (blocks - 1 - group % blocks) * kRows,
            own_query = first_query + threadIdx.x / 32 * 16;
  const Tile<kRows> queries{tile_memory()}, incoming{queries.start + queries.kElements};
  const auto keys = [&](int stage) {
    return Tile<kTile>{incoming.start + incoming.kElements + 2 * stage * Tile<kTile>::kElements};
  };
  const auto values = [&](int stage) { return Tile<kTile>{keys(stage).start + Tile<kTile>::kElements}; };
  await_previous_launch();
  const i32 length = p.length(batch), start = p.first_key(first_query, length),
            end = p.end_key(min(first_query + kRows, p.query_count) - 1, length);
  const auto copy_stage = [&](int stage, i32 first) {
    copy_positions<kThreads>(keys(stage), p.keys, batch, head / (u32)p.run, first, end);
    copy_positions<kThreads>(values(stage), p.values, batch, head / (u32)p.run, first, end);
    commit_copies();
  };
  copy_positions<kThreads>(queries, p.queries, batch, head, first_query, p.query_count);
  copy_positions<kThreads>(incoming, d.result, batch, head, first_query, p.query_count);
  copy_stage(0, start);

  const i32 query = own_query + threadIdx.x % 32 / 4;
  const QueryRow rows[2] = {{p, (i32)batch, (i32)head, query, length},
                            {p, (i32)batch, (i32)head, query + 8, length}};
  f32 logsumexps[2], deltas[2] = {}, totals[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    logsumexps[half] = p.logsumexp[p.row(batch, head, rows[half].query)] * kScoreUnit;
#pragma unroll
    for (int turn = 0; turn < (kSize / kChunk + 3) / 4; ++turn) {
      const int feature = (4 * turn + threadIdx.x % 4) * kChunk;
      if (feature >= kSize)
        continue;
      f32 result[kChunk], gradient[kChunk];
      load_vector(result, p.result.at(batch, head) + rows[half].query * p.result.position + feature);
      load_vector(gradient, d.result.at(batch, head) + rows[half].query * d.result.position + feature);
#pragma unroll
      for (int lane = 0; lane < kChunk; ++lane)
        deltas[half] = fmaf(result[lane], gradient[lane], deltas[half]);
    }
    deltas[half] = across<1, 4>(deltas[half]);
  }

  Features sums = {};
  for (i32 first = start, stage = 0; first == start || first < end; first += kTile, stage ^= 1) {
    await_tiles();
    if (first + kTile < end)
      copy_stage(stage ^ 1, first + kTile);
    f32 scores[kTile / 8][4], of_weights[kTile / 8][4];
    set_dots(scores, queries, threadIdx.x / 32 * 16, keys(stage));
    set_dots(of_weights, incoming, threadIdx.x / 32 * 16, values(stage));
    await_products(scores, of_weights);
    score_tile<kTile>(scores, p, rows, first);
#pragma unroll
    for (int index = 0; index < kTile / 2; ++index) {
      const int half = index / 2 % 2;
      f32 &score = scores[index / 4][index % 4], of_weight = of_weights[index / 4][index % 4];
      const f32 weight = exp_of(score - logsumexps[half]);
      if (kBiased)
        totals[half] += weight;
      if (kDrops)
        of_weight = p.keeps(rows[half].noise, first + threadIdx.x % 4 * 2 + index / 4 * 8 + index % 2)
                        ? of_weight * p.kept_scale
                        : 0;
      score = weight * (of_weight - deltas[half]);
    }
    add_mixture(sums, scores, keys(stage));
    await_products(sums);
  }

  f32 factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    // Where a huge bias hides every key, the logsumexp has lost log(total) to rounding. This restores it.
    const f32 correction = kBiased ? 1 / across<1, 4>(totals[half]) : 1;
    factors[half] = p.scale * correction;
    if (threadIdx.x % 4 == 0 && query + 8 * half < p.query_count) {
      d.statistics[p.row(batch, head, query + 8 * half)] = {logsumexps[half], deltas[half], rows[half].noise,
                                                            correction};
    }
  }
  store_positions(d.queries, batch, head, own_query, p.query_count, sums, factors, queries);
}
