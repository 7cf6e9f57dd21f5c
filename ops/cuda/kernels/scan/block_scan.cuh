// Prefix sums over the threads of a warp or a block, by shuffles, in an order that depends only on the thread
// count.

constexpr u32 kWholeWarp = 0xffffffffu;

// The inclusive sum within each aligned group of `Lanes` lanes. The whole warp must call it.
template <int Lanes, class T>
TAPE_INLINE T warp_inclusive_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, distance, Lanes);
    if (threadIdx.x % Lanes >= distance)
      value = earlier + value;
  }
  return value;
}

template <class T>
struct BlockSum {
  T before, total;
};

// The exclusive sum of integers over the block, and their total. The whole block must call it.
template <int Threads, class T>
TAPE_INLINE BlockSum<T> block_exclusive_sum(T value) {
  constexpr int kWarps = Threads / 32;
  __shared__ T warp_totals[kWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const T inclusive = warp_inclusive_sum<32>(value);
  __syncthreads();  // An earlier call may still be reading the totals.
  if (lane == 31)
    warp_totals[warp] = inclusive;
  __syncthreads();
  const T own = lane < kWarps ? warp_totals[lane] : 0;
  const T through = warp_inclusive_sum<32>(own);
  return {__shfl_sync(kWholeWarp, through - own, warp) + inclusive - value,
          __shfl_sync(kWholeWarp, through, 31)};
}
