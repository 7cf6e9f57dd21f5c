// Attention on tensor cores, in one pass over the keys. A block takes 64 queries of one head, and each warp 16 of
// them. A thread holds two of the warp's rows, and of each row two columns in every eight.

constexpr int kPitch = kSize + 8;
constexpr f32 kLog2E = 1.44269504f;

TAPE_INLINE void multiply(f32 (&sums)[4], const u32 (&left)[4], u32 upper, u32 lower) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TAPE_TYPE "." TAPE_TYPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(upper), "r"(lower));
}

TAPE_INLINE u32 packed(f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn." TAPE_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Four matrices of 8 by 8. Each thread gives the address of one row.
template <bool Transposed> TAPE_INLINE void load_matrices(u32 (&to)[4], const Stored* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
  }
}

// Positions from `end` on become zeros.
template <int Rows> TAPE_INLINE void copy_tile(Stored* tile, const Stored* start, i64 stride, i32 first, i32 end) {
#pragma unroll
  for (int turn = 0; turn < Rows * kSize / 8 / kThreads; ++turn) {
    const u32 piece = turn * kThreads + threadIdx.x, key = piece / (kSize / 8), feature = piece % (kSize / 8) * 8;
    const bool valid = first + (i32)key < end;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + key * kPitch + feature)),
                 "l"(__cvta_generic_to_global(start + (valid ? first + key : 0) * stride + feature)), "r"(valid ? 16 : 0) : "memory");
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
}

TAPE_INLINE void run(const u64* words, i32 group, bool) {
  const Problem p = problem_of(words);
  const u32 blocks = (p.query_count + 63) / 64, head = group / blocks % (u32)p.heads, batch = group / blocks / (u32)p.heads;
  const i32 lane = threadIdx.x % 32, first_query = group % blocks * 64, column = lane % 4 * 2;
  const i32 query = first_query + threadIdx.x / 32 * 16 + lane / 4;
  Stored* const keys = (Stored*)block_memory;
  Stored* const values = keys + kTileKeys * kPitch;
  Stored* const queries = values + kTileKeys * kPitch;
  Stored* const own_rows = queries + threadIdx.x / 32 * 16 * kPitch;
  follow();
  copy_tile<64>(queries, p.queries.at(batch, head), p.queries.position, first_query, p.query_count);
  const i32 length = max(p.length(batch), 0);
  const auto seen_by = [&](i32 own) { return kCausal ? min(length, own + 1 + (kCounted ? length - p.query_count : 0)) : length; };
  const i32 end = seen_by(first_query + 63);

  f32 sums[kSize / 8][4] = {}, largest[2] = {-3.4e38f, -3.4e38f}, totals[2] = {};
  for (i32 first = 0; first < end; first += kTileKeys) {
    if (first > 0) __syncthreads();
    copy_tile<kTileKeys>(keys, p.keys.at(batch, head / (u32)p.run), p.keys.position, first, end);
    copy_tile<kTileKeys>(values, p.values.at(batch, head / (u32)p.run), p.values.position, first, end);
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();

    f32 scores[kTileKeys / 8][4] = {};
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      u32 left[4];
      load_matrices<false>(left, own_rows + lane % 16 * kPitch + step * 16 + lane / 16 * 8);
#pragma unroll
      for (int sixteen = 0; sixteen < kTileKeys / 16; ++sixteen) {
        u32 right[4];
        load_matrices<false>(right, keys + (sixteen * 16 + lane / 16 * 8 + lane % 8) * kPitch + step * 16 + lane / 8 % 2 * 8);
        multiply(scores[2 * sixteen], left, right[0], right[1]);
        multiply(scores[2 * sixteen + 1], left, right[2], right[3]);
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i32 own = min(query + 8 * half, p.query_count - 1), visible = seen_by(own) - first - column;
      const Stored* const bias = p.bias + batch * p.bias_batch + head * p.bias_head + own * p.bias_query + (first + column) * p.bias_key;
      f32 top = largest[half];
#pragma unroll
      for (int index = 0; index < kTileKeys / 4; ++index) {
        const int key = index / 2 * 8 + index % 2;
        f32& score = scores[index / 2][2 * half + index % 2];
        score = key >= visible ? -__int_as_float(0x7f800000) : kBiased ? fmaf(score, p.scale, widen(bias[key * p.bias_key])) : score * p.scale;
        top = fmaxf(top, score);
      }
      top = across<1, 4, true>(top);
      const f32 kept = two_to((largest[half] - top) * kLog2E);
      largest[half] = top;
      totals[half] *= kept;
#pragma unroll
      for (int index = 0; index < kSize / 4; ++index) sums[index / 2][2 * half + index % 2] *= kept;
#pragma unroll
      for (int index = 0; index < kTileKeys / 4; ++index) {
        f32& score = scores[index / 2][2 * half + index % 2];
        score = two_to((score - top) * kLog2E);
        totals[half] += score;
      }
    }

    asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) {
      const f32(&near)[4] = scores[2 * step];
      const f32(&far)[4] = scores[2 * step + 1];
      const u32 shares[4] = {packed(near[0], near[1]), packed(near[2], near[3]), packed(far[0], far[1]), packed(far[2], far[3])};
#pragma unroll
      for (int sixteen = 0; sixteen < kSize / 16; ++sixteen) {
        u32 right[4];
        load_matrices<true>(right, values + (step * 16 + lane % 16) * kPitch + sixteen * 16 + lane / 16 * 8);
        multiply(sums[2 * sixteen], shares, right[0], right[1]);
        multiply(sums[2 * sixteen + 1], shares, right[2], right[3]);
      }
    }
  }

  // The result takes the place of the queries, and leaves as whole vectors.
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const f32 share = 1 / across<1, 4>(totals[half]);
#pragma unroll
    for (int eight = 0; eight < kSize / 8; ++eight) {
      *(u32*)(own_rows + (lane / 4 + 8 * half) * kPitch + 8 * eight + column) = packed(sums[eight][2 * half] * share, sums[eight][2 * half + 1] * share);
    }
  }
  __syncwarp();
#pragma unroll
  for (int turn = 0; turn < kSize / 16; ++turn) {
    const u32 piece = turn * 32 + lane, row = piece / (kSize / 8), feature = piece % (kSize / 8) * 8;
    const i32 own = query - lane / 4 + row;
    if (own < p.query_count) *(uint4*)(p.result.at(batch, head) + own * p.result.position + feature) = *(const uint4*)(own_rows + row * kPitch + feature);
  }
}
