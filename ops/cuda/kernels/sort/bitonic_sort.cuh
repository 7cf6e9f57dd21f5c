// A stable sort of many short rows, by a bitonic network in registers.
//
// An entry is a key with its position, so no two are equal, and any sorting network is stable. `Team` threads
// sort a row, with `Items` neighbouring entries each. Steps within a thread need no exchange, those within a
// warp use shuffles, and the rest use shared memory. Rows are padded to Team * Items, a power of two of at
// most 1,024.

template <int KeyBits>
struct Entry {
  u64 wide_key;
  u32 place;
  TAPE_INLINE Entry of(u64 key, u32 position) { return {key, position}; }
  __device__ u64 key() const { return wide_key; }
  __device__ u32 position() const { return place; }
  __device__ bool operator<(const Entry& other) const {
    return wide_key < other.wide_key | (wide_key == other.wide_key & place < other.place);
  }
  __device__ Entry from_lane(int mask) const {
    return {__shfl_xor_sync(kWholeWarp, wide_key, mask), __shfl_xor_sync(kWholeWarp, place, mask)};
  }
};

// The key and the position are the halves of one word.
template <class Bits>
struct PackedEntry {
  static constexpr int kHalf = 4 * sizeof(Bits);
  static constexpr Bits kLow = ((Bits)1 << kHalf) - 1;
  Bits bits;
  TAPE_INLINE PackedEntry of(u32 key, u32 position) { return {(Bits)key << kHalf | (position & kLow)}; }
  __device__ u32 key() const { return bits >> kHalf; }
  __device__ u32 position() const { return bits & kLow; }
  __device__ bool operator<(const PackedEntry& other) const { return bits < other.bits; }
  __device__ PackedEntry from_lane(int mask) const { return {__shfl_xor_sync(kWholeWarp, bits, mask)}; }
};

// The smallest entry for keys and positions of up to so many bits.
template <int Bits>
struct EntryFor {
  typedef Entry<64> type;
};
template <>
struct EntryFor<32> {
  typedef PackedEntry<u64> type;
};
template <>
struct EntryFor<16> {
  typedef PackedEntry<u32> type;
};
template <>
struct EntryFor<8> {
  typedef PackedEntry<u32> type;
};

template <class E>
TAPE_INLINE void order_pair(E& low, E& high) {
  const bool swaps = high < low;
  const E first = swaps ? high : low;
  high = swaps ? low : high;
  low = first;
}

// Compares each entry with that of thread `threadIdx.x ^ mask`: the same item, or with `Mirrored` the
// opposite one.
template <int Threads, int Team, bool Mirrored, class E, int Items>
TAPE_INLINE void order_across_threads(E (&entries)[Items], int mask, bool keeps_higher, E* exchange) {
  E others[Items];
  const bool crosses_warps = Team > (Mirrored ? 32 : 64) && mask >= 32;
  if (crosses_warps) {
    __syncthreads();  // The last step's entries have been read.
#pragma unroll
    for (int item = 0; item < Items; ++item)
      exchange[item * Threads + threadIdx.x] = entries[item];
    __syncthreads();
  }
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    const int partner = Mirrored ? Items - 1 - item : item;
    others[item] =
        crosses_warps ? exchange[partner * Threads + (threadIdx.x ^ mask)] : entries[partner].from_lane(mask);
  }
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    if ((others[item] < entries[item]) != keeps_higher)
      entries[item] = others[item];
  }
}

template <int First, class E, int Items>
TAPE_INLINE void merge_within_thread(E (&entries)[Items]) {
  if constexpr (First > 0) {
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if ((item & First) == 0)
        order_pair(entries[item], entries[item | First]);
    }
    merge_within_thread<First / 2>(entries);
  }
}

// Each merge starts by comparing mirrored places, so that every comparison puts the lower entry first.
template <int Span, class E, int Items>
TAPE_INLINE void sort_within_thread(E (&entries)[Items]) {
  if constexpr (Span > 1) {
    sort_within_thread<Span / 2>(entries);
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if ((item & Span / 2) == 0)
        order_pair(entries[item], entries[item ^ (Span - 1)]);
    }
    merge_within_thread<Span / 4>(entries);
  }
}

// Afterwards thread t of a team has ranks t * Items and up. `exchange` holds Threads * Items entries.
template <int Threads, int Team, class E, int Items>
TAPE_INLINE void bitonic_sort(E (&entries)[Items], E* exchange) {
  sort_within_thread<Items>(entries);
#pragma unroll 1
  for (int span = 2; span <= Team; span *= 2) {
    order_across_threads<Threads, Team, true>(entries, span - 1, threadIdx.x & span / 2, exchange);
#pragma unroll 1
    for (int mask = span / 4; mask > 0; mask /= 2) {
      order_across_threads<Threads, Team, false>(entries, mask, threadIdx.x & mask, exchange);
    }
    merge_within_thread<Items / 2>(entries);
  }
}

template <class Keys, int Threads, int Team, int Items>
TAPE_INLINE void sort_short_rows(const SortRows& rows) {
  typedef typename EntryFor<Keys::kBits>::type E;
  // A spare entry for each thread keeps the final transposition free of bank conflicts.
  __shared__ E exchange[Threads * (Items + 1)];
  const int member = threadIdx.x % Team;
  const i64 row = (i64)blockIdx.x * (Threads / Team) + threadIdx.x / Team;
  const u32 length = row < rows.rows ? rows.length : 0, kept = row < rows.rows ? rows.kept : 0;

  typename Keys::Raw raw[Items];
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    const u32 position = item * Team + member;
    raw[item] = position < length ? ((const typename Keys::Raw*)rows.input)[row * rows.length + position] : 0;
  }
  E entries[Items];
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    const u32 position = item * Team + member;
    entries[item] =
        E::of(position < length ? Keys::encode(raw[item], rows) : ~(typename Keys::Key)0, position);
  }
  bitonic_sort<Threads, Team>(entries, exchange);

  // Through shared memory, so that neighbouring threads write neighbouring ranks.
  if (Team > 32)
    __syncthreads();
#pragma unroll
  for (int item = 0; item < Items; ++item)
    exchange[threadIdx.x * (Items + 1) + item] = entries[item];
  if (Team > 32)
    __syncthreads();
  else
    __syncwarp();
  const E* sorted = exchange + (threadIdx.x - member) * (Items + 1);
#pragma unroll 4
  for (u32 rank = member; rank < kept; rank += Team) {
    const E entry = sorted[rank + rank / Items];
    Keys::write(rows, row, rank, entry.key(), entry.position());
  }
}
