// Finds, for each row, the key at which the running weight in sorted order reaches an amount, with no sort.
// With weights of 1 that is the k-th key, for any k, which may be computed on the device.
//
// A block takes one slice of a row. Each launch of count_bins settles 11 more bits, from the top: it adds up
// the weights of the keys that match the settled bits, by their next digit. The next launch starts by finding
// the digit at which the amount is reached. Weights are integers, so the order of the atomics does not
// matter.
//
// write_threshold  writes the element that has the key.
// count_kept       count, and then copy out in their order, the elements before the key and the first of
// those that copy_kept        equal it: a row's first k, which a sort then takes.
//
// A weighted slice has at most 65,536 elements, as each half of a weight is summed in 32 bits.

constexpr int kSelectThreads = 512, kSelectBits = 11, kSelectBins = 1 << kSelectBits;

struct Settled {
  u64 key;     // Its unsettled bits are 0.
  u64 amount;  // What is still to be reached among the keys that match.
};

struct SelectArguments {
  SortRows rows;       // The amount is `rows.kept`, unless there are `amounts`.
  const i64* amounts;  // [rows], or null.
  const i32* weights;  // [rows, length], or null. A negative one counts as 0.
  i64 slices, slice_length, pass;
  u64* bins;         // [passes, rows, bins], zeroed.
  Settled* settled;  // [passes, rows]
  u64* kept_counts;  // [rows, slices]: the keys before the one found, and in the high half those equal to it.
};

template <class Keys>
TAPE_INLINE int open_bits(int passes_done) {
  return max(Keys::kBits - passes_done * kSelectBits, 0);
}

// What the passes before this launch have settled. An amount is at least 1, and at most the row's total
// weight.
template <class Keys>
TAPE_INLINE Settled settle(const SelectArguments& a, u32 row) {
  constexpr int kOwnBins = kSelectBins / kSelectThreads;
  __shared__ Settled found;
  if (a.pass == 0)
    return {0, 0};
  const i64 last = (a.pass - 1) * a.rows.rows + row;
  Settled state = a.pass > 1 ? a.settled[last - a.rows.rows]
                             : Settled{0, (u64)max(a.amounts ? a.amounts[row] : a.rows.kept, 1ll)};
  const Pack<u64, kOwnBins> own = load_pack<kOwnBins>(a.bins + last * kSelectBins + threadIdx.x * kOwnBins);
  if (threadIdx.x == 0)
    found = {state.key, 0};
  u64 sum = 0;
#pragma unroll
  for (int each = 0; each < kOwnBins; ++each)
    sum += own.at[each];
  const BlockSum<u64> sums = block_exclusive_sum<kSelectThreads>(sum);
  const u64 amount = min(state.amount, sums.total);
  u64 below = sums.before;
#pragma unroll
  for (int each = 0; each < kOwnBins; below += own.at[each++]) {
    if (below < amount && amount <= below + own.at[each]) {
      found = {state.key | (u64)(threadIdx.x * kOwnBins + each) << open_bits<Keys>(a.pass), amount - below};
    }
  }
  __syncthreads();
  if (threadIdx.x == 0 && blockIdx.x % (gridDim.x / (u32)a.rows.rows) == 0)
    a.settled[last] = found;
  return found;
}

struct Slice {
  u32 row, number, first, end;
  __device__ explicit Slice(const SelectArguments& a)
      : row(blockIdx.x / (u32)a.slices),
        number(blockIdx.x % (u32)a.slices),
        first(number * a.slice_length),
        end(min(first + a.slice_length, a.rows.length)) {}

  template <class Keys, class Use>
  __device__ __forceinline__ void visit(const SortRows& rows, Use use) const {
    constexpr int kBatch = 8;
    for (u32 start = first + threadIdx.x; start < end; start += kBatch * kSelectThreads) {
      typename Keys::Key keys[kBatch];
#pragma unroll
      for (int each = 0; each < kBatch; ++each)
        keys[each] = key_at<Keys>(rows, row, min(start + each * kSelectThreads, end - 1));
#pragma unroll
      for (int each = 0; each < kBatch; ++each) {
        if (start + each * kSelectThreads < end)
          use(keys[each], start + each * kSelectThreads);
      }
    }
  }
};

template <class Keys, bool Weighted>
TAPE_INLINE void count_bins(const SelectArguments& a) {
  typedef typename Keys::Key Key;
  __shared__ u32 low[kSelectBins], high[Weighted ? kSelectBins : 1];
  const Slice slice(a);
  for (int bin = threadIdx.x; bin < kSelectBins; bin += kSelectThreads)
    low[bin] = high[Weighted ? bin : 0] = 0;
  const Key lowest = settle<Keys>(a, slice.row).key;
  const Key span = ~(Key)0 >> (8 * sizeof(Key) - open_bits<Keys>(a.pass));
  const int shift = open_bits<Keys>(a.pass + 1);
  __syncthreads();
  slice.visit<Keys>(a.rows, [&](Key key, u32 position) {
    if (key - lowest > span)
      return;
    const u32 bin = (key - lowest) >> shift;
    if constexpr (Weighted) {
      const u32 weight = max(a.weights[slice.row * a.rows.length + position], 0);
      if (weight & 0xffff)
        atomicAdd(&low[bin], weight & 0xffff);
      if (weight >> 16)
        atomicAdd(&high[bin], weight >> 16);
    } else {
      atomicAdd(&low[bin], 1);
    }
  });
  __syncthreads();
  u64* bins = a.bins + (a.pass * a.rows.rows + slice.row) * kSelectBins;
  for (int bin = threadIdx.x; bin < kSelectBins; bin += kSelectThreads) {
    const u64 sum = low[bin] + (Weighted ? (u64)high[bin] << 16 : 0);
    if (sum != 0)
      atomicAdd(&bins[bin], sum);
  }
}

// A block for each row. A row with no weight gives 0.
template <class Keys>
TAPE_INLINE void write_threshold(const SelectArguments& a) {
  const Settled found = settle<Keys>(a, blockIdx.x);
  if (threadIdx.x == 0)
    ((typename Keys::Raw*)a.rows.values)[blockIdx.x] =
        found.amount == 0 ? 0 : Keys::decode(found.key, a.rows);
}

template <class Key>
TAPE_INLINE u64 kept_count(Key key, Key last) {
  return key < last ? 1 : key == last ? 1ull << 32 : 0;
}

template <class Keys>
TAPE_INLINE void count_kept(const SelectArguments& a) {
  typedef typename Keys::Key Key;
  const Slice slice(a);
  const Key last = settle<Keys>(a, slice.row).key;
  u64 counts = 0;
  slice.visit<Keys>(a.rows, [&](Key key, u32) { counts += kept_count(key, last); });
  counts = block_exclusive_sum<kSelectThreads>(counts).total;
  if (threadIdx.x == 0)
    a.kept_counts[blockIdx.x] = counts;
}

// Writes the elements to `rows.values`, and their positions to `rows.order` as u32.
template <class Keys>
TAPE_INLINE void copy_kept(const SelectArguments& a) {
  typedef typename Keys::Raw Raw;
  constexpr int kItems = 8;
  const Slice slice(a);
  const Settled found = a.settled[(a.pass - 1) * a.rows.rows + slice.row];
  const typename Keys::Key last = found.key;
  const u32 ties_kept = found.amount, lanes_before = (1u << threadIdx.x % 32) - 1;
  u64 done = 0;
  for (u32 earlier = threadIdx.x; earlier < slice.number; earlier += kSelectThreads) {
    done += a.kept_counts[blockIdx.x - slice.number + earlier];
  }
  done = block_exclusive_sum<kSelectThreads>(done).total;
  const Raw* from = (const Raw*)a.rows.input + slice.row * a.rows.length;
  for (u32 start = slice.first; start < slice.end; start += kItems * kSelectThreads) {
    // A warp holds neighbouring elements, a lane's being 32 apart.
    const u32 first = start + threadIdx.x / 32 * (32 * kItems) + threadIdx.x % 32;
    Raw raw[kItems];
    u64 counts = 0;
#pragma unroll
    for (int item = 0; item < kItems; ++item)
      raw[item] = from[min(first + item * 32, slice.end - 1)];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (first + item * 32 < slice.end)
        counts += kept_count(Keys::encode(raw[item], a.rows), last);
    }
    const BlockSum<u64> sums = block_exclusive_sum<kSelectThreads>(counts);
    const u64 before_warp = done + __shfl_sync(kWholeWarp, sums.before, 0);
    u32 lower = before_warp, ties = before_warp >> 32;
    done += sums.total;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const typename Keys::Key key = Keys::encode(raw[item], a.rows);
      const bool exists = first + item * 32 < slice.end, is_lower = exists && key < last,
                 is_tie = exists && key == last;
      const u32 lower_lanes = __ballot_sync(kWholeWarp, is_lower),
                tie_lanes = __ballot_sync(kWholeWarp, is_tie);
      const u32 earlier_ties = ties + __popc(tie_lanes & lanes_before);
      if (is_lower || (is_tie && earlier_ties < ties_kept)) {
        const i64 to = slice.row * a.rows.kept + lower + __popc(lower_lanes & lanes_before) +
                       min(earlier_ties, ties_kept);
        ((Raw*)a.rows.values)[to] = raw[item];
        ((u32*)a.rows.order)[to] = first + item * 32;
      }
      lower += __popc(lower_lanes);
      ties += __popc(tie_lanes);
    }
  }
}
