// Inclusive prefix sums of a dense [outer, length, inner] tensor along its middle axis. With `Reverse`,
// positions count from the end of that axis.
//
// scan_short_rows  inner = 1. Up to 32 lanes walk along a row, and carry its running total.
// scan_long_rows   inner = 1. One pass: a block scans a tile in registers, and adds the total of the tiles
// before it.
//                  Decoupled look-back would add those in an order that depends on timing. Here they form a
//                  fixed tree of 32 children a node: a tile publishes its total, the last child of a node
//                  publishes the node's, and each tile adds the earlier siblings of its ancestors. No tile
//                  waits on a chain.
// scan_columns     inner > 1. A thread walks down one segment of `Width` neighbouring columns. With several
// segments,
//                  a first launch sums each, and those sums are scanned in the same way.
//
// Narrow floats are added in f32. `Width` elements are one aligned access. A row has at most 32^4 tiles.

// Turns each lane's terms into their prefix sums within its group of lanes, and gives the group's total.
template <int Lanes, class Sum, int Width>
TAPE_INLINE Sum scan_across_lanes(Sum (&terms)[Width]) {
#pragma unroll
  for (int each = 1; each < Width; ++each)
    terms[each] = terms[each - 1] + terms[each];
  if constexpr (Lanes == 1)
    return terms[Width - 1];
  const Sum inclusive = warp_inclusive_sum<Lanes>(terms[Width - 1]);
  const Sum earlier = __shfl_up_sync(kWholeWarp, inclusive, 1, Lanes);
  if (threadIdx.x % Lanes > 0) {
#pragma unroll
    for (int each = 0; each < Width; ++each)
      terms[each] = earlier + terms[each];
  }
  return __shfl_sync(kWholeWarp, inclusive, Lanes - 1, Lanes);
}

// A thread's part of a run of a row: `Rounds` accesses that lie `Lanes` accesses apart.
template <class Stored, bool Reverse, int Lanes, int Width, int Rounds>
struct RowRun {
  typedef typename Summed<Stored>::type Sum;
  static constexpr int kStep = Reverse ? -1 : 1;
  // From an access's first position to its lowest address.
  static constexpr int kBack = Reverse ? Width - 1 : 0;
  Sum terms[Rounds][Width];

  TAPE_INLINE i64 offset_of(i64 row, i64 length, i64 position) {
    return row * length + (Reverse ? length - 1 - position : position);
  }

  // `left` counts the row's elements from `from` on.
  __device__ __forceinline__ void load(const Stored* from, i32 left) {
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const int at = round * Lanes * Width;
      if (at + Width <= left) {
        Sum loaded[Width];
        load_terms(loaded, from + at * kStep - kBack);
#pragma unroll
        for (int each = 0; each < Width; ++each)
          terms[round][each] = loaded[kBack + each * kStep];
      } else {
#pragma unroll
        for (int each = 0; each < Width; ++each)
          terms[round][each] = at + each < left ? (Sum)widen(from[(at + each) * kStep]) : 0;
      }
    }
  }

  __device__ __forceinline__ Sum scan() {
    Sum total = 0;
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const Sum added = scan_across_lanes<Lanes>(terms[round]);
#pragma unroll
      for (int each = 0; each < Width; ++each)
        terms[round][each] = total + terms[round][each];
      total = total + added;
    }
    return total;
  }

  __device__ __forceinline__ void store(Stored* to, i32 left, Sum before) {
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const int at = round * Lanes * Width;
      Sum sums[Width];
#pragma unroll
      for (int each = 0; each < Width; ++each)
        sums[kBack + each * kStep] = before + terms[round][each];
      if (at + Width <= left) {
        store_sums(to + at * kStep - kBack, sums);
      } else {
#pragma unroll
        for (int each = 0; each < Width; ++each) {
          const Sum one[1] = {sums[kBack + each * kStep]};
          if (at + each < left)
            store_sums(to + (at + each) * kStep, one);
        }
      }
    }
  }
};

struct RowScanArguments {
  const void* input;
  void* output;
  i64 rows, length;
  u64* tree;  // Zeroed. For each row, `nodes` totals: those of the tiles, and then each higher level's.
  i64 tiles, nodes;
};

template <class Stored, bool Reverse, int Lanes, int Width, int Rounds>
TAPE_INLINE void scan_short_rows(const RowScanArguments& a) {
  RowRun<Stored, Reverse, Lanes, Width, Rounds> run;
  const i64 row = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / Lanes;
  typename Summed<Stored>::type before = 0;
  for (i32 start = 0; start < a.length; start += Lanes * Width * Rounds) {
    const i32 first = start + threadIdx.x % Lanes * Width;
    const i32 left = row < a.rows ? a.length - first : 0;
    run.load((const Stored*)a.input + run.offset_of(row, a.length, first), left);
    const auto added = run.scan();
    run.store((Stored*)a.output + run.offset_of(row, a.length, first), left, before);
    before = before + added;
  }
}

// Each 32 bits of a total share a word with a flag, so no fence is needed between the two.
template <class Sum>
union PublishedTotal {
  static constexpr int kWords = sizeof(Sum) / 4;
  Sum total;
  u32 halves[kWords];

  TAPE_INLINE void publish(u64* tree, i64 node, Sum total) {
    const PublishedTotal value = {total};
#pragma unroll
    for (int word = 0; word < kWords; ++word)
      ((volatile u64*)tree)[node * kWords + word] = 1ull << 32 | value.halves[word];
  }

  TAPE_INLINE Sum await(const u64* tree, i64 node) {
    PublishedTotal value;
    for (bool ready = false; !ready;) {
      ready = true;
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        const u64 seen = ((const volatile u64*)tree)[node * kWords + word];
        value.halves[word] = (u32)seen;
        ready &= seen >> 32 != 0;
      }
    }
    return value.total;
  }
};

constexpr int kTreeLevels = 4;

// Blocks start in the order of their numbers, so the tiles that one waits for are running or done.
template <class Stored, bool Reverse, int Threads, int Width, int Rounds>
TAPE_INLINE void scan_long_rows(const RowScanArguments& a) {
  typedef typename Summed<Stored>::type Sum;
  typedef PublishedTotal<Sum> Published;
  constexpr int kWarps = Threads / 32, kWarpSpan = 32 * Width * Rounds;
  static_assert(kWarps >= kTreeLevels);
  __shared__ Sum warp_totals[kWarps], level_totals[kTreeLevels];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u32 row = blockIdx.x / (u32)a.tiles, tile = blockIdx.x % (u32)a.tiles;
  const i64 first = ((i64)tile * kWarps + warp) * kWarpSpan + lane * Width;
  const i32 left = min(a.length - first, (i64)kWarpSpan);

  RowRun<Stored, Reverse, 32, Width, Rounds> run;
  run.load((const Stored*)a.input + run.offset_of(row, a.length, first), left);
  const Sum warp_total = run.scan();
  if (lane == 0)
    warp_totals[warp] = warp_total;
  __syncthreads();
  Sum before = 0, total = 0;
#pragma unroll
  for (int other = 0; other < kWarps; ++other) {
    if (other == warp)
      before = total;
    total = total + warp_totals[other];
  }

  if (a.tiles > 1) {
    // Warp w sums the earlier siblings at level w. A tile that ends a node needs the lower levels' sums to
    // publish the node's total, and must not wait for the higher ones first, so its first warp takes all
    // those levels.
    const int ended = min((__ffs(~tile) - 1) / 5, kTreeLevels - 1);
    i64 level_start = row * a.nodes;
    u32 level_size = a.tiles;
    if (threadIdx.x == 0)
      Published::publish(a.tree, level_start + tile, total);
    for (int level = 0; level < kTreeLevels; ++level) {
      const u32 node = tile >> 5 * level;
      const i64 next_start = level_start + level_size;
      if (warp == (level < ended ? 0 : level)) {
        Sum siblings = lane < node % 32 ? Published::await(a.tree, level_start + node / 32 * 32 + lane) : 0;
        siblings = __shfl_sync(kWholeWarp, warp_inclusive_sum<32>(siblings), 31);
        total = siblings + total;
        if (lane == 0)
          level_totals[level] = siblings;
        if (lane == 0 && level < ended)
          Published::publish(a.tree, next_start + node / 32, total);
      }
      level_start = next_start;
      level_size /= 32;
    }
    __syncthreads();
#pragma unroll
    for (int level = 0; level < kTreeLevels; ++level)
      before = level_totals[level] + before;
  }
  run.store((Stored*)a.output + run.offset_of(row, a.length, first), left, before);
}

struct ColumnScanArguments {
  const void* input;
  void* output;
  void*
      totals;  // [outer, segments, inner]: written with `SumsOnly`, and otherwise read, after being scanned.
  i64 outer, length, inner, segments, segment_length;
};

template <class Stored, bool Reverse, int Width, bool SumsOnly>
TAPE_INLINE void scan_columns(const ColumnScanArguments& a) {
  typedef typename Summed<Stored>::type Sum;
  constexpr int kBatch = Width * sizeof(Sum) > 16 ? 4 : Width > 1 ? 8 : 16;
  const i64 element = ((i64)blockIdx.x * blockDim.x + threadIdx.x) * Width;
  if (element >= a.outer * a.segments * a.inner)
    return;
  const i64 column = element % a.inner, segment = element / a.inner % a.segments;
  const i64 start = segment * a.segment_length, count = min(a.segment_length, a.length - start);
  const i64 first =
      (element / a.inner / a.segments * a.length + (Reverse ? a.length - 1 - start : start)) * a.inner +
      column;
  const i64 stride = Reverse ? -a.inner : a.inner;

  Sum sums[Width] = {};
  if (!SumsOnly && segment > 0)
    load_terms(sums, (const Sum*)a.totals + element - a.inner);
  for (i64 done = 0; done < count; done += kBatch) {
    Pack<Stored, Width> terms[kBatch];
#pragma unroll
    for (int step = 0; step < kBatch; ++step) {
      if (done + step < count)
        terms[step] = load_pack<Width>((const Stored*)a.input + first + (done + step) * stride);
    }
#pragma unroll
    for (int step = 0; step < kBatch; ++step) {
      if (done + step >= count)
        break;
#pragma unroll
      for (int each = 0; each < Width; ++each)
        sums[each] = sums[each] + (Sum)widen(terms[step].at[each]);
      if (!SumsOnly)
        store_sums((Stored*)a.output + first + (done + step) * stride, sums);
    }
  }
  if (SumsOnly)
    store_sums((Sum*)a.totals + element, sums);
}
