// Attention over some of the keys, as the kernels that split the keys keep and merge it. Each warp of a block
// takes a quarter of a slice, which is kWarpKeys keys.
//
// Layout. Shared memory has a tile of 16 queries, and then each warp's keys and values.
//
// It follows attention_tiles.cuh.

constexpr int kWarps = kThreads / 32, kSliceKeys = kWarps * kWarpKeys;
// A row of partial results has its sums, and then its largest score and total.
constexpr int kRecord = kPadded + 4;

// Four features of a row, over some of the keys.
struct Partial {
  f32 sums[4] = {}, largest = kLowest, total = 0;

  TAPE_INLINE Partial read(const f32* record, int feature) {
    Partial partial;
    f32 pair[2];
    load_vector(partial.sums, record + feature);
    load_vector(pair, record + kPadded);
    partial.largest = pair[0], partial.total = pair[1];
    return partial;
  }
  TAPE_MEMBER void write(f32* record, int feature) const {
    const f32 ends[2] = {largest, total};
    store_vector(record + feature, sums);
    if (feature == 0)
      store_vector(record + kPadded, ends);
  }
  TAPE_MEMBER void merge(const Partial& other) {
    const f32 top = fmaxf(largest, other.largest), own = exp_of(largest - top),
              theirs = exp_of(other.largest - top);
#pragma unroll
    for (int lane = 0; lane < 4; ++lane)
      sums[lane] = sums[lane] * own + other.sums[lane] * theirs;
    total = total * own + other.total * theirs, largest = top;
  }
  TAPE_MEMBER Partial of_lane(int distance) const {
    const auto moved = [&](f32 value) { return __shfl_xor_sync(0xffffffffu, value, distance); };
    return {{moved(sums[0]), moved(sums[1]), moved(sums[2]), moved(sums[3])}, moved(largest), moved(total)};
  }
};

TAPE_INLINE Stored* warp_memory(int warp) { return tile_memory() + (16 + warp * 2 * kWarpKeys) * kPitch; }

// Leaves the warp's 16 rows of partial results where its keys were.
TAPE_INLINE void store_quarter(const OnlineSoftmax& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    f32* const record = (f32*)warp_memory(threadIdx.x / 32) + (threadIdx.x % 32 / 4 + 8 * half) * kRecord;
    const f32 ends[2] = {softmax.largest[half], across<1, 4>(softmax.totals[half])};
    if (threadIdx.x % 4 == 0)
      store_vector(record + kPadded, ends);
#pragma unroll
    for (int eight = 0; eight < kPadded / 8; ++eight) {
      const f32 pair[2] = {softmax.sums[eight][2 * half], softmax.sums[eight][2 * half + 1]};
      store_vector(record + 8 * eight + threadIdx.x % 4 * 2, pair);
    }
  }
}

TAPE_INLINE Partial merged_quarters(i32 row, int feature) {
  Partial whole = Partial::read((const f32*)warp_memory(0) + row * kRecord, feature);
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp)
    whole.merge(Partial::read((const f32*)warp_memory(warp) + row * kRecord, feature));
  return whole;
}
