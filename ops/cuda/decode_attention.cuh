// Attention for one query in each head. `Stored`, `kSize` and `kThreads` are defined before this text.
// A block takes one head. Each team of kSize / 8 threads keeps a running softmax over its share of the keys.

// Strides are for the batch, a position and a head.
struct Operand { Stored* start; i64 batch, position, head; };
struct Problem { Operand queries, keys, values, result; const i32* lengths; i64 length_stride, capacity, heads, run; f64 scale; };

constexpr int kTeam = kSize / 8, kTeams = kThreads / kTeam, kWarps = kThreads / 32, kAhead = 4;

TAPE_INLINE Stored* head_of(const Operand& operand, i64 batch, i64 head) {
  return operand.start + batch * operand.batch + head * operand.head;
}

// The sum, or the largest, over the threads of a warp whose numbers differ by a multiple of First below End.
template <int First, int End, bool Largest> TAPE_INLINE f32 across(f32 value) {
#pragma unroll
  for (int distance = First; distance < End; distance *= 2) {
    const f32 other = __shfl_xor_sync(0xffffffffu, value, distance);
    value = Largest ? fmaxf(value, other) : value + other;
  }
  return value;
}

extern "C" __global__ void __launch_bounds__(kThreads) tape_kernel(const Problem p) {
  const i64 batch = blockIdx.x / (u32)p.heads, head = blockIdx.x % (u32)p.heads, shared_head = (u32)head / (u32)p.run;
  const int part = threadIdx.x % kTeam * 8, team = threadIdx.x / kTeam, warp = threadIdx.x / 32;
  const Stored* keys = head_of(p.keys, batch, shared_head) + part;
  const Stored* values = head_of(p.values, batch, shared_head) + part;
  const int length = p.lengths ? min(p.lengths[batch * p.length_stride], (int)p.capacity) : (int)p.capacity;
  f32 query[8], sums[8] = {}, largest = -3.4e38f, total = 0;
  load_vector(query, head_of(p.queries, batch, head) + part);

  for (int first = 0; first < length; first += kAhead * kTeams) {
    f32 key[kAhead][8], value[kAhead][8];
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) {
      const i64 at = min(first + turn * kTeams + team, length - 1);
      load_vector(key[turn], keys + at * p.keys.position);
      load_vector(value[turn], values + at * p.values.position);
    }
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) {
      f32 score = 0;
#pragma unroll
      for (int lane = 0; lane < 8; ++lane) score = fmaf(query[lane], key[turn][lane], score);
      score = across<1, kTeam, false>(score) * (f32)p.scale;
      if (first + turn * kTeams + team < length) {
        const f32 next = fmaxf(largest, score), kept = expf(largest - next), weight = expf(score - next);
        largest = next;
        total = fmaf(total, kept, weight);
#pragma unroll
        for (int lane = 0; lane < 8; ++lane) sums[lane] = fmaf(sums[lane], kept, weight * value[turn][lane]);
      }
    }
  }

  __shared__ f32 warp_largest[kWarps], warp_total[kWarps], warp_sums[kWarps][kSize];
  const f32 in_warp = across<kTeam, 32, true>(largest), kept = expf(largest - in_warp);
  total = across<kTeam, 32, false>(total * kept);
#pragma unroll
  for (int lane = 0; lane < 8; ++lane) {
    const f32 sum = across<kTeam, 32, false>(sums[lane] * kept);
    if (threadIdx.x % 32 < kTeam) warp_sums[warp][part + lane] = sum;
  }
  if (threadIdx.x % 32 == 0) warp_largest[warp] = in_warp, warp_total[warp] = total;
  __syncthreads();
  if (threadIdx.x < kSize) {
    f32 sum = total = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) largest = fmaxf(largest, warp_largest[other]);
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const f32 weight = expf(warp_largest[other] - largest);
      total = fmaf(weight, warp_total[other], total);
      sum = fmaf(weight, warp_sums[other][threadIdx.x], sum);
    }
    narrow(head_of(p.result, batch, head)[threadIdx.x], sum / total);
  }
}
