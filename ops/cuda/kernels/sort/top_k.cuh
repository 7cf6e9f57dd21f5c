// The first k of each row in sorted order, for k up to 1,024, in one read of the input.
//
// best_of_groups  Long rows are cut into groups of neighbours, and this writes the lowest key of each. The
// first k
//                 elements lie in the first k groups, whatever the data.
// top_k_of_rows   A block for each row picks those groups, and then the first k of their elements. Without
// groups it
//                 picks from the whole row.
//
// To pick, a block narrows a bound on the entries by radix selection, 11 bits a pass, until no more than its
// capacity pass the bound. It then sorts those. Ties are settled by going on into the bits of the position.

struct TopKArguments {
  SortRows rows;
  void* group_keys;  // [rows, groups]
  i64 groups, group_bits;
};

// `Lanes` threads read a group, `Width` aligned elements at a time.
template <class Keys, int Lanes, int Width>
TAPE_INLINE void best_of_groups(const TopKArguments& a) {
  typedef typename Keys::Key Key;
  constexpr int kBatch = 4;
  const i64 group = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / Lanes;
  const i64 row = group / a.groups, first = group % a.groups << a.group_bits;
  const i32 count = row < a.rows.rows ? min(a.rows.length - first, 1ll << a.group_bits) : 0;
  const auto* from = (const typename Keys::Raw*)a.rows.input + row * a.rows.length + first;
  Key best = ~(Key)0;
  for (i32 start = threadIdx.x % Lanes * Width; start < count; start += kBatch * Lanes * Width) {
    Pack<typename Keys::Raw, Width> packs[kBatch];
#pragma unroll
    for (int each = 0; each < kBatch; ++each) {
      const i32 at = start + each * Lanes * Width;
      packs[each] = load_pack<Width>(from + (at < count ? at : start));
    }
#pragma unroll
    for (int each = 0; each < kBatch * Width; ++each) {
      best = min(best, Keys::encode(packs[each / Width].at[each % Width], a.rows));
    }
  }
#pragma unroll
  for (int mask = 1; mask < Lanes; mask *= 2)
    best = min(best, __shfl_xor_sync(kWholeWarp, best, mask));
  if (count > 0 && threadIdx.x % Lanes == 0)
    ((Key*)a.group_keys)[group] = best;
}

template <class Keys, int Threads, int Items>
struct BlockSelection {
  typedef typename Keys::Key Key;
  typedef typename EntryFor<8 * sizeof(Key)>::type E;
  static constexpr int kCapacity = Threads * Items, kBinBits = 11, kBins = 1 << kBinBits;
  static constexpr u32 kNowhere = ~0u;

  E entries[kCapacity];
  u32 bins[kBins];
  u32 collected, chosen_bin, below_bin, in_bin;

  // Calls `use(entry)` for each of a source's entries. `source(i)` has the position kNowhere if there is
  // none.
  template <class Source, class Use>
  TAPE_INLINE void visit(Source source, u32 count, Use use) {
    constexpr int kBatch = 8;
    for (u32 start = threadIdx.x; start < count; start += kBatch * Threads) {
      E batch[kBatch];
#pragma unroll
      for (int each = 0; each < kBatch; ++each)
        batch[each] = source(min(start + each * Threads, count - 1));
#pragma unroll
      for (int each = 0; each < kBatch; ++each) {
        if (start + each * Threads < count && batch[each].position() != kNowhere)
          use(batch[each]);
      }
    }
  }

  // Gathers the entries up to `bound` in any order, and says whether they all fitted.
  template <class Source>
  __device__ __forceinline__ bool collect(Source source, u32 count, E bound) {
    __syncthreads();  // The last results have been read.
    if (threadIdx.x == 0)
      collected = 0;
    __syncthreads();
    visit(source, count, [&](E entry) {
      if (bound < entry)
        return;
      const u32 slot = atomicAdd(&collected, 1);
      if (slot < kCapacity)
        entries[slot] = entry;
    });
    __syncthreads();
    return collected <= kCapacity;
  }

  // A bound that at least k entries pass, and at most the capacity. Positions have `position_bits` bits.
  template <class Source>
  __device__ __forceinline__ E bound_for(Source source, u32 count, u32 k, int position_bits) {
    constexpr int kOwnBins = kBins / Threads;
    Key key = 0;
    u32 position = 0, taken = 0;
    int open_key = Keys::kBits, open_position = position_bits;  // The low bits that are not yet settled.
    const auto highest = [&] {
      const Key key_mask = open_key == 0 ? 0 : ~(Key)0 >> (8 * sizeof(Key) - open_key);
      return E::of(key | key_mask, position | ((1u << open_position) - 1));
    };
    for (u32 passing = count; passing > kCapacity;) {
      const E low = E::of(key, position), high = highest();
      const bool in_key = open_key > 0;
      const int bits = min(in_key ? open_key : open_position, kBinBits);
      const int shift = in_key ? open_key -= bits : open_position -= bits;
#pragma unroll
      for (int each = 0; each < kOwnBins; ++each)
        bins[each * Threads + threadIdx.x] = 0;
      __syncthreads();
      visit(source, count, [&](E entry) {
        const u32 bin =
            (in_key ? (u32)(entry.key() >> shift) : entry.position() >> shift) & ((1 << bits) - 1);
        if (!(entry < low) && !(high < entry))
          atomicAdd(&bins[bin], 1);
      });
      __syncthreads();
      const Pack<u32, kOwnBins> own = load_pack<kOwnBins>(bins + threadIdx.x * kOwnBins);
      u32 sum = 0;
#pragma unroll
      for (int each = 0; each < kOwnBins; ++each)
        sum += own.at[each];
      u32 below = taken + block_exclusive_sum<Threads>(sum).before;
#pragma unroll
      for (int each = 0; each < kOwnBins; below += own.at[each++]) {
        if (below < k && k <= below + own.at[each]) {
          chosen_bin = threadIdx.x * kOwnBins + each;
          below_bin = below;
          in_bin = own.at[each];
        }
      }
      __syncthreads();
      if (in_key)
        key |= (Key)chosen_bin << shift;
      else
        position |= chosen_bin << shift;
      taken = below_bin;
      passing = taken + in_bin;
    }
    return highest();
  }

  __device__ __forceinline__ void sort_collected() {
    E own[Items];
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      const u32 slot = item * Threads + threadIdx.x;
      own[item] = slot < collected ? entries[slot] : E::of(~(Key)0, kNowhere);
    }
    bitonic_sort<Threads, Threads>(own, entries);
    __syncthreads();
#pragma unroll
    for (int item = 0; item < Items; ++item)
      entries[threadIdx.x * Items + item] = own[item];
    __syncthreads();
  }
};

template <class Keys, int Threads, int Items, bool Grouped>
TAPE_INLINE void top_k_of_rows(const TopKArguments& a) {
  typedef BlockSelection<Keys, Threads, Items> Selection;
  typedef typename Selection::E E;
  __shared__ __align__(16) Selection selection;
  const u32 row = blockIdx.x, k = a.rows.kept, length = a.rows.length;
  const int position_bits = 32 - __clz(length);
  if constexpr (Grouped) {
    __shared__ u32 chosen[Selection::kCapacity / 2];
    const auto* group_keys = (const typename Keys::Key*)a.group_keys + row * a.groups;
    const auto groups = [&](u32 group) { return E::of(group_keys[group], group); };
    selection.collect(groups, a.groups, selection.bound_for(groups, a.groups, k, 32 - __clz((u32)a.groups)));
    selection.sort_collected();
    const int bits = a.group_bits;
    for (u32 rank = threadIdx.x; rank < k; rank += Threads)
      chosen[rank] = selection.entries[rank].position() << bits;
    const auto members = [&](u32 member) {
      const u32 position = chosen[member >> bits] + (member & ((1 << bits) - 1));
      return E::of(key_at<Keys>(a.rows, row, min(position, length - 1)),
                   position < length ? position : Selection::kNowhere);
    };
    // At least k elements are as good as the last group's best, and seldom many more.
    const E last = selection.entries[k - 1];
    if (!selection.collect(members, k << bits, E::of(last.key(), ((last.position() + 1) << bits) - 1))) {
      selection.collect(members, k << bits, selection.bound_for(members, k << bits, k, position_bits));
    }
  } else {
    const auto elements = [&](u32 position) { return E::of(key_at<Keys>(a.rows, row, position), position); };
    selection.collect(elements, length, selection.bound_for(elements, length, k, position_bits));
  }
  selection.sort_collected();
  for (u32 rank = threadIdx.x; rank < k; rank += Threads) {
    Keys::write(a.rows, row, rank, selection.entries[rank].key(), selection.entries[rank].position());
  }
}
