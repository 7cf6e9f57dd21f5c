// Attention for one query in each head over a short cache, without tensor cores.
//
// Algorithm. A block takes one head. Each team of kSize / 8 threads keeps an online softmax over its share of
// the keys, and the teams are then merged by their largest scores.
//
// Limits. A head's size is a power of two from 8 to 256. It follows attention.cuh.

constexpr int kTeam = kSize / 8, kTeams = kThreads / kTeam, kWarps = kThreads / 32, kAhead = 4;

struct Exchange {
  f32 largest[kWarps], total[kWarps], sums[kWarps][kSize];
};

TAPE_INLINE void run(const u64* args, i32 group, bool) {
  const Problem p = problem_of(args);
  const u32 batch = group / (u32)p.heads, head = group % (u32)p.heads, shared_head = head / (u32)p.run;
  const int part = threadIdx.x % kTeam * 8, team = threadIdx.x / kTeam, warp = threadIdx.x / 32;
  const Stored* keys = p.keys.at(batch, shared_head) + part;
  const Stored* values = p.values.at(batch, shared_head) + part;
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn) {
    const i64 at = min(turn * kTeams + team, p.capacity - 1);
    prefetch(keys + at * p.keys.position);
    prefetch(values + at * p.values.position);
  }
  await_previous_launch();
  const int length = p.length(batch);
  f32 query[8], sums[8] = {}, largest = -3.4e38f, total = 0;
  load_vector(query, p.queries.at(batch, head) + part);

  // The first loads do not wait for the length. What lies past it is never used.
  int first = 0;
  do {
    f32 key[kAhead][8], value[kAhead][8];
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) {
      const i64 at = min(first + turn * kTeams + team, p.capacity - 1);
      load_vector(key[turn], keys + at * p.keys.position);
      load_vector(value[turn], values + at * p.values.position);
    }
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) {
      f32 score = 0;
#pragma unroll
      for (int lane = 0; lane < 8; ++lane)
        score = fmaf(query[lane], key[turn][lane], score);
      score = across<1, kTeam>(score) * p.scale;
      if (first + turn * kTeams + team < length) {
        const f32 next = fmaxf(largest, score), kept = expf(largest - next), weight = expf(score - next);
        largest = next;
        total = fmaf(total, kept, weight);
#pragma unroll
        for (int lane = 0; lane < 8; ++lane)
          sums[lane] = fmaf(sums[lane], kept, weight * value[turn][lane]);
      }
    }
    first += kAhead * kTeams;
  } while (first < length);

  Exchange& warps = *(Exchange*)block_memory;
  const f32 in_warp = across<kTeam, 32, true>(largest), kept = expf(largest - in_warp);
  total = across<kTeam, 32>(total * kept);
#pragma unroll
  for (int lane = 0; lane < 8; ++lane) {
    const f32 sum = across<kTeam, 32>(sums[lane] * kept);
    if (threadIdx.x % 32 < kTeam)
      warps.sums[warp][part + lane] = sum;
  }
  if (threadIdx.x % 32 == 0)
    warps.largest[warp] = in_warp, warps.total[warp] = total;
  __syncthreads();
  if (threadIdx.x < kSize) {
    f32 sum = total = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other)
      largest = fmaxf(largest, warps.largest[other]);
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const f32 weight = expf(warps.largest[other] - largest);
      total = fmaf(weight, warps.total[other], total);
      sum = fmaf(weight, warps.sums[other][threadIdx.x], sum);
    }
    narrow(p.result.at(batch, head)[threadIdx.x], sum / total);
  }
}
