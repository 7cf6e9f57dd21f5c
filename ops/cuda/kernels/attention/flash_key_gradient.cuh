// FlashAttention's backward pass, second launch: the gradients of keys and values.
//
// Algorithm. A block takes kRows keys of one key head, and each warp 16. It walks double-buffered tiles of
// the queries that see them, for each query head of the run in turn. Scores are computed transposed, so that
// they are already the left operands of dV += P.T @ dO and dK += dS.T @ Q. Keys past the length get zeros.
//
// Its limits, and what it follows, are those of flash_query_gradient.cuh.

struct Stage {
  Tile<kTile> queries, incoming;
  Statistics* statistics;
};

// Turns dots into dropped weights, and the weights' gradient into the scores'. `sees(query, key)` is the
// mask.
template <class Sees>
TAPE_INLINE void weigh_keys(f32 (&weights)[kTile / 8][4], f32 (&of_scores)[kTile / 8][4], const Problem& p,
                            const Stored* bias, const Statistics* statistics, i32 first_query, i32 key,
                            Sees sees) {
#pragma unroll
  for (int index = 0; index < kTile / 4; ++index) {
    const i32 column = index / 2 * 8 + threadIdx.x % 4 * 2 + index % 2, query = first_query + column;
    const Statistics row = statistics[column];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 &weight = weights[index / 2][2 * half + index % 2],
          &of_score = of_scores[index / 2][2 * half + index % 2];
      const i32 own = key + 8 * half;
      const f32 kept = !kDrops ? 1 : p.keeps(row.noise, own) ? p.kept_scale : 0;
      weight = kBiased ? exp_of(score_of(p, weight, bias, query, own) - row.logsumexp) * row.correction
                       : two_to(fmaf(weight, p.scale * kLog2E, -row.logsumexp));
      weight = sees(query, own) ? weight : 0;
      of_score = weight * fmaf(of_score, kept, -row.delta);
      weight *= kept;
    }
  }
}

TAPE_INLINE void run(const u64* args, i32 group, bool) {
  const Problem p = problem_of(args);
  const Gradients d = gradients_of(args);
  const u32 blocks = (p.capacity + kRows - 1) / kRows, key_heads = (u32)p.heads / (u32)p.run;
  const u32 key_head = group / blocks % key_heads, batch = group / blocks / key_heads;
  const i32 first_key = group % blocks * kRows, own_key = first_key + threadIdx.x / 32 * 16;
  const Tile<kRows> keys{tile_memory()}, values{keys.start + keys.kElements};
  const auto stage_at = [&](int turn) {
    constexpr int kEach = Tile<kTile>::kElements;
    Stored* const tiles = values.start + values.kElements;
    return Stage{{tiles + 2 * turn * kEach},
                 {tiles + (2 * turn + 1) * kEach},
                 (Statistics*)(tiles + 4 * kEach) + turn * kTile};
  };
  await_previous_launch();
  const i32 length = p.length(batch), start = kCausal ? max(first_key + 1 - p.lead(length), 0) : 0;
  const i32 end = first_key >= length ? 0
                  : kWindowed         ? min(p.query_count, first_key + kRows - p.lead(length) + p.window)
                                      : p.query_count;
  const auto copy_stage = [&](const Stage& stage, i32 head, i32 first) {
    copy_positions<kThreads>(stage.queries, p.queries, batch, head, first, end);
    copy_positions<kThreads>(stage.incoming, d.result, batch, head, first, end);
    const bool valid = first + (i32)threadIdx.x < end;
    if (threadIdx.x < kTile)
      copy_async(stage.statistics + threadIdx.x,
                 d.statistics + p.row(batch, head, valid ? first + threadIdx.x : 0), valid);
    commit_copies();
  };
  i32 head = key_head * p.run, first = start;
  const i32 end_head = start < end ? head + p.run : head;
  if (start < end) {
    copy_positions<kThreads>(keys, p.keys, batch, key_head, first_key, length);
    copy_positions<kThreads>(values, p.values, batch, key_head, first_key, length);
    copy_stage(stage_at(0), head, first);
  }

  Features of_keys = {}, of_values = {};
  for (int turn = 0; head < end_head; turn ^= 1) {
    const i32 next_head = head + (first + kTile >= end),
              next_first = next_head > head ? start : first + kTile;
    await_tiles();
    if (next_head < end_head)
      copy_stage(stage_at(turn ^ 1), next_head, next_first);
    const Stage stage = stage_at(turn);
    f32 weights[kTile / 8][4], of_scores[kTile / 8][4];
    set_dots(weights, keys, threadIdx.x / 32 * 16, stage.queries);
    set_dots(of_scores, values, threadIdx.x / 32 * 16, stage.incoming);
    await_products(weights, of_scores);
    const auto sees = [&](i32 query, i32 key) {
      return query < end && key < p.end_key(query, length) &&
             (!kWindowed || key >= p.first_key(query, length));
    };
    const Stored* const bias = p.bias_of(batch, head);
    const i32 key = own_key + threadIdx.x % 32 / 4;
    // Two corners of the warp's tile tell whether it needs the mask.
    if (sees(first, own_key + 15) && sees(first + kTile - 1, own_key)) {
      weigh_keys(weights, of_scores, p, bias, stage.statistics, first, key, [](i32, i32) { return true; });
    } else {
      weigh_keys(weights, of_scores, p, bias, stage.statistics, first, key, sees);
    }
    add_mixture(of_values, weights, stage.incoming);
    add_mixture(of_keys, of_scores, stage.queries);
    await_products(of_values, of_keys);
    head = next_head, first = next_first;
  }

  store_positions(d.keys, batch, key_head, own_key, p.capacity, of_keys, {p.scale, p.scale}, keys);
  store_positions(d.values, batch, key_head, own_key, p.capacity, of_values, {1, 1}, values);
}
