// A stable least-significant-digit radix sort of rows, 8 bits a pass. Positions travel with the keys as u32.
//
// sort_rows_in_blocks  A row fits one tile, and a block makes all its passes in shared memory.
// count_digits         Longer rows: one read of the input counts the digits of every pass. Then each pass is
// one radix_pass           launch (the Onesweep method): a block ranks a tile, learns where its digits go by
// decoupled
//                      look-back over the earlier tiles' counts, and writes runs of equal digits.
//
// In a tile each warp holds 32 * Items neighbouring keys, a lane's being 32 apart. The last tile is padded
// with the largest key. A look-back word has 30 bits for a count, so a row is shorter than 2^30.

constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;

template <class Key>
TAPE_INLINE u32 digit_of(Key key, int shift) {
  return (u32)(key >> shift) % kDigits;
}

// The lanes with the same digit. One vote for each bit is faster than match.any when the digits differ.
TAPE_INLINE u32 lanes_with(u32 digit) {
  u32 peers = kWholeWarp;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    u32 agreeing;
    asm volatile(
        "{ .reg .pred is_set; and.b32 %0, %1, %2; setp.ne.u32 is_set, %0, 0;"
        "vote.sync.ballot.b32 %0, is_set, 0xffffffff; @!is_set not.b32 %0, %0; }"
        : "=r"(agreeing)
        : "r"(digit), "r"(1 << bit));
    peers &= agreeing;
  }
  return peers;
}

template <class Key, int Threads, int Items>
struct RadixTile {
  static_assert(Threads >= kDigits);
  static constexpr int kWarps = Threads / 32, kSize = Threads * Items;
  u16 counts[kWarps][kDigits];
  union {
    Key keys[kSize];
    u32 positions[kSize];
  };

  TAPE_INLINE u32 slot(int item) { return threadIdx.x / 32 * (32 * Items) + item * 32 + threadIdx.x % 32; }

  // Gives each key its rank in the tile by one digit. Thread d tells `counted` how many keys have digit d, as
  // early as it can, and returns the rank of the first of them.
  template <class Counted>
  __device__ __forceinline__ u32 rank(const Key (&own)[Items], int shift, u32 (&ranks)[Items],
                                      Counted counted) {
    const int lane = threadIdx.x % 32;
    u16* warp_counts = counts[threadIdx.x / 32];
#pragma unroll
    for (int digit = 0; digit < kDigits; digit += 32)
      warp_counts[digit + lane] = 0;
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      const u32 digit = digit_of(own[item], shift), peers = lanes_with(digit);
      __syncwarp();
      ranks[item] = warp_counts[digit] + __popc(peers & ((1u << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1)
        warp_counts[digit] = ranks[item] + 1;
    }
    __syncthreads();
    u32 count = 0;
    if (threadIdx.x < kDigits) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        count += counts[warp][threadIdx.x];
      counted(count);
    }
    const u32 start = block_exclusive_sum<Threads>(count).before;
    if (threadIdx.x < kDigits) {
      u32 next = start;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        const u32 in_warp = counts[warp][threadIdx.x];
        counts[warp][threadIdx.x] = next;
        next += in_warp;
      }
    }
    __syncthreads();
#pragma unroll
    for (int item = 0; item < Items; ++item)
      ranks[item] += warp_counts[digit_of(own[item], shift)];
    return start;
  }
};

struct RadixArguments {
  SortRows rows;
  i64 passes, pass, tiles;
  u32* digit_counts;  // [rows, passes, digits], zeroed.
  u32* look_back;     // [2, rows, tiles, digits]. A launch uses one half, and zeroes the other for the next.
  const void* keys_in;
  const u32* positions_in;
  void* keys_out;
  u32* positions_out;
};

template <class Keys, int Items, class Slot>
TAPE_INLINE void load_keys(typename Keys::Key (&keys)[Items], const SortRows& rows, i64 first, u32 count,
                           Slot slot) {
  typename Keys::Raw raw[Items];
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    raw[item] = slot(item) < count ? ((const typename Keys::Raw*)rows.input)[first + slot(item)] : 0;
  }
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    keys[item] = slot(item) < count ? Keys::encode(raw[item], rows) : ~(typename Keys::Key)0;
  }
}

template <class Keys, int Threads, int Items>
TAPE_INLINE void sort_rows_in_blocks(const RadixArguments& a) {
  typedef typename Keys::Key Key;
  typedef RadixTile<Key, Threads, Items> Tile;
  __shared__ Tile tile;
  Key keys[Items];
  u32 positions[Items], ranks[Items];
  load_keys<Keys>(keys, a.rows, blockIdx.x * a.rows.length, a.rows.length,
                  [](int item) { return Tile::slot(item); });
#pragma unroll
  for (int item = 0; item < Items; ++item)
    positions[item] = Tile::slot(item);
  for (int shift = 0; shift < a.passes * kDigitBits; shift += kDigitBits) {
    tile.rank(keys, shift, ranks, [](u32) {});
#pragma unroll
    for (int item = 0; item < Items; ++item)
      tile.keys[ranks[item]] = keys[item];
    __syncthreads();
#pragma unroll
    for (int item = 0; item < Items; ++item)
      keys[item] = tile.keys[Tile::slot(item)];
    __syncthreads();  // The positions take the keys' memory.
#pragma unroll
    for (int item = 0; item < Items; ++item)
      tile.positions[ranks[item]] = positions[item];
    __syncthreads();
#pragma unroll
    for (int item = 0; item < Items; ++item)
      positions[item] = tile.positions[Tile::slot(item)];
  }
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    if (Tile::slot(item) < a.rows.kept)
      Keys::write(a.rows, blockIdx.x, Tile::slot(item), keys[item], positions[item]);
  }
}

// The grid has the same number of blocks for each row, and they take its tiles in turn.
template <class Keys, int Threads, int Items>
TAPE_INLINE void count_digits(const RadixArguments& a) {
  constexpr int kMostPasses = Keys::kBits / kDigitBits;
  __shared__ u32 counts[kMostPasses * kDigits];
  const u32 blocks = gridDim.x / (u32)a.rows.rows, row = blockIdx.x / blocks;
  const int passes = a.passes;
  for (int bin = threadIdx.x; bin < passes * kDigits; bin += Threads)
    counts[bin] = 0;
  __syncthreads();
  const auto slot = [](int item) { return item * Threads + threadIdx.x; };
  for (u32 tile = blockIdx.x % blocks; tile < a.tiles; tile += blocks) {
    const u32 first = tile * (Threads * Items), left = a.rows.length - first;
    typename Keys::Key keys[Items];
    load_keys<Keys>(keys, a.rows, row * a.rows.length + first, left, slot);
    if (threadIdx.x < kDigits)
      a.look_back[(row * a.tiles + tile) * kDigits + threadIdx.x] = 0;
#pragma unroll
    for (int pass = 0; pass < kMostPasses; ++pass) {
      if (pass >= passes)
        break;
#pragma unroll
      for (int item = 0; item < Items; ++item) {
        if (slot(item) < left)
          atomicAdd(&counts[pass * kDigits + digit_of(keys[item], pass * kDigitBits)], 1);
      }
    }
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < passes * kDigits; bin += Threads) {
    if (counts[bin] != 0)
      atomicAdd(&a.digit_counts[(i64)row * passes * kDigits + bin], counts[bin]);
  }
}

// A look-back word holds a tile's own count of a digit, or where the digit's next key after this tile goes.
constexpr u32 kOwnCount = 1u << 30, kRunningCount = 1u << 31, kCountMask = kOwnCount - 1;

// Where the first key of a tile with this thread's digit goes. Blocks start in the order of their numbers, so
// the earlier tiles are running or done. The first tile publishes only a running count, which ends every
// search.
TAPE_INLINE u32 look_back(const volatile u32* own_word, i32 earlier_tiles) {
  constexpr int kBatch = 4;
  u32 sum = 0;
  for (i32 distance = 1;;) {
    u32 words[kBatch];
#pragma unroll
    for (int each = 0; each < kBatch; ++each)
      words[each] = own_word[-min(distance + each, earlier_tiles) * kDigits];
#pragma unroll
    for (int each = 0; each < kBatch; ++each) {
      if (words[each] == 0)
        break;
      sum += words[each] & kCountMask;
      if (words[each] & kRunningCount)
        return sum;
      ++distance;
    }
  }
}

template <class Keys, int Threads, int Items, bool First, bool Last>
TAPE_INLINE void radix_pass(const RadixArguments& a) {
  typedef typename Keys::Key Key;
  typedef RadixTile<Key, Threads, Items> Tile;
  __shared__ Tile tile;
  __shared__ u32 moves[kDigits];  // From a rank in the tile to one in the row.
  const u32 row = blockIdx.x / (u32)a.tiles, number = blockIdx.x % (u32)a.tiles;
  const u32 first = number * Tile::kSize, count = min((u32)a.rows.length - first, (u32)Tile::kSize);
  const i64 row_start = row * a.rows.length;
  const int shift = a.pass * kDigitBits;
  const bool has_digit = threadIdx.x < kDigits;
  const auto word_in = [&](i64 half) {
    return a.look_back + (half * gridDim.x + blockIdx.x) * kDigits + threadIdx.x;
  };
  volatile u32* word = word_in(a.pass % 2);

  Key keys[Items];
  if constexpr (First) {
    load_keys<Keys>(keys, a.rows, row_start + first, count, [](int item) { return Tile::slot(item); });
  } else {
    const Key* from = (const Key*)a.keys_in + row_start + first + Tile::slot(0);
#pragma unroll
    for (int item = 0; item < Items; ++item)
      keys[item] = Tile::slot(item) < count ? from[item * 32] : ~(Key)0;
  }
  if (!Last && has_digit)
    *word_in(1 - a.pass % 2) = 0;
  u32 destination = 0;
  if (number == 0) {
    const u32* counts = a.digit_counts + (row * a.passes + a.pass) * kDigits;
    destination = block_exclusive_sum<Threads>(has_digit ? counts[threadIdx.x] : 0).before;
  }

  u32 ranks[Items], own_count;
  const u32 start = tile.rank(keys, shift, ranks, [&](u32 counted) {
    own_count = counted;
    *word = number == 0 ? kRunningCount | (destination + counted) : kOwnCount | counted;
  });
#pragma unroll
  for (int item = 0; item < Items; ++item)
    tile.keys[ranks[item]] = keys[item];
  u32 positions[Items];
  const u32* positions_from = a.positions_in + row_start + first + Tile::slot(0);
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    positions[item] = First                      ? first + Tile::slot(item)
                      : Tile::slot(item) < count ? positions_from[item * 32]
                                                 : 0;
  }
  if (has_digit) {
    if (number > 0) {
      destination = look_back(word, number);
      *word = kRunningCount | (destination + own_count);
    }
    moves[threadIdx.x] = destination - start;
  }
  __syncthreads();
#pragma unroll
  for (int item = 0; item < Items; ++item)
    keys[item] = tile.keys[item * Threads + threadIdx.x];
  __syncthreads();  // The positions take the keys' memory.
#pragma unroll
  for (int item = 0; item < Items; ++item)
    tile.positions[ranks[item]] = positions[item];
  __syncthreads();
  Key* keys_to = (Key*)a.keys_out + row_start;
  u32* positions_to = a.positions_out + row_start;
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    const u32 in_tile = item * Threads + threadIdx.x;
    const u32 rank = in_tile + moves[digit_of(keys[item], shift)], position = tile.positions[in_tile];
    if (in_tile >= count)
      break;
    if constexpr (Last) {
      if (rank < a.rows.kept)
        Keys::write(a.rows, row, rank, keys[item], position);
    } else {
      keys_to[rank] = keys[item];
      positions_to[rank] = position;
    }
  }
}
