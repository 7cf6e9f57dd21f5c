// Sums at indices with no atomics: out[b, p, :] = base[b, p, :] + the sum of values[b, i, :] where index[b,
// i] = p.
//
// The indices have been sorted, which puts the terms of each place side by side, in their first order.
//
// find_segments  Finds where each place's run starts, by bisection.
// sum_pieces     Keeps skewed indices from leaving one thread with most of the work. Level l cuts the sorted
// order
//                into pieces of 32^l terms, and sums those that lie within one run, from 32 sums of the level
//                below.
// sum_segments   A thread sums one run for `Width` neighbouring columns, using the largest pieces that fit.
//
// The order of a sum depends only on the indices. Narrow floats are added in f32. The indices have one row
// for each b, or one for all. There are fewer than 2^30 of them in a row, and fewer than 2^31 places.

constexpr int kPieceBits = 5, kPiece = 1 << kPieceBits;

struct SegmentArguments {
  const void* values;  // [batch, count, columns]
  const void* base;    // [batch, places, columns], or null.
  void* output;        // [batch, places, columns]
  const u32* sorted;   // [index_rows, count]
  const u32* order;    // [index_rows, count]
  u32* starts;         // [index_rows, places + 1]
  void* pieces;        // [batch, all_pieces, columns]: those of level 1, then those of level 2, and so on.
  i64 batch, index_rows, count, places, columns, all_pieces;
  i64 level;  // The one to sum, or for sum_segments the highest.
};

// Splits a thread's number into a quotient and a remainder, in 32 bits where that will do.
TAPE_INLINE i64 take_remainder(i64& number, i64 divisor) {
  const i64 whole = number;
  number = (whole | divisor) >> 32 ? whole / divisor : (u32)whole / (u32)divisor;
  return whole - number * divisor;
}

TAPE_INLINE void find_segments(const SegmentArguments& a) {
  const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  i64 row = thread;
  const u32 place = take_remainder(row, a.places + 1);
  if (row >= a.index_rows)
    return;
  const u32* sorted = a.sorted + row * a.count;
  // Each step asks three keys at once, which halves the chain of dependent loads.
  u32 below = 0;
  for (u32 step = 1u << (31 - __clz((u32)a.count | 1)) / 2 * 2; step > 0; step /= 4) {
    u32 passed = 0;
#pragma unroll
    for (u32 probe = 1; probe < 4; ++probe) {
      const u32 last = below + probe * step - 1;
      passed += last < a.count && sorted[last] < place;
    }
    below += passed * step;
  }
  a.starts[thread] = below;
}

template <class Stored, int Width>
struct SegmentTerms {
  typedef typename Summed<Stored>::type Sum;
  const SegmentArguments& a;
  i64 batch, column;
  Sum sums[Width] = {};

  __device__ __forceinline__ i64 index_row() const { return a.index_rows > 1 ? batch : 0; }

  __device__ __forceinline__ Sum* pieces_of(int level) const {
    i64 first = batch * a.all_pieces;
    for (int lower = 1; lower < level; ++lower)
      first += a.count >> lower * kPieceBits;
    return (Sum*)a.pieces + first * a.columns + column;
  }

  template <int Batch, class Term, class Row>
  __device__ __forceinline__ void add_rows(const Term* from, u32 first, u32 end, Row row_of) {
    for (; first < end; first += Batch) {
      u32 rows[Batch];
      Pack<Term, Width> terms[Batch];
#pragma unroll
      for (int each = 0; each < Batch; ++each)
        rows[each] = row_of(min(first + each, end - 1));
#pragma unroll
      for (int each = 0; each < Batch; ++each) {
        if (first + each < end)
          terms[each] = load_pack<Width>(from + rows[each] * a.columns);
      }
#pragma unroll
      for (int each = 0; each < Batch * Width; ++each) {
        if (first + each / Width < end)
          sums[each % Width] += (Sum)widen(terms[each / Width].at[each % Width]);
      }
    }
  }

  // Adds the pieces of one level from `first` to `end`. Those of level 0 are the values.
  __device__ __forceinline__ void add(int level, u32 first, u32 end) {
    if (level > 0)
      return add_rows < sizeof(sums) <= 16
                 ? 4
                 : 2 > (pieces_of(level), first, end, [](u32 piece) { return piece; });
    const u32* order = a.order + index_row() * a.count;
    add_rows<4>((const Stored*)a.values + batch * a.count * a.columns + column, first, end,
                [&](u32 rank) { return order[rank]; });
  }
};

template <class Stored, int Width>
TAPE_INLINE void sum_pieces(const SegmentArguments& a) {
  const int bits = a.level * kPieceBits;
  i64 batch = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  const i64 column = take_remainder(batch, a.columns / Width) * Width;
  const u32 piece = take_remainder(batch, a.count >> bits);
  if (batch >= a.batch)
    return;
  SegmentTerms<Stored, Width> terms = {a, batch, column};
  const u32* sorted = a.sorted + terms.index_row() * a.count;
  if (sorted[piece << bits] != sorted[((piece + 1) << bits) - 1])
    return;
  terms.add(a.level - 1, piece * kPiece, (piece + 1) * kPiece);
  store_sums(terms.pieces_of(a.level) + piece * a.columns, terms.sums);
}

template <class Stored, int Width>
TAPE_INLINE void sum_segments(const SegmentArguments& a) {
  const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  i64 batch = thread;
  const i64 column = take_remainder(batch, a.columns / Width) * Width;
  const u32 place = take_remainder(batch, a.places);
  if (batch >= a.batch)
    return;
  SegmentTerms<Stored, Width> terms = {a, batch, column};
  const u32* starts = a.starts + terms.index_row() * (a.places + 1) + place;
  u32 first = starts[0], end = starts[1];
  if (a.base)
    load_terms(terms.sums, (const Stored*)a.base + thread * Width);
  // Each level takes the ends of the run that do not fill a piece of the next.
  for (int level = 0; first < end; ++level) {
    const u32 next_first = (first + kPiece - 1) / kPiece, next_end = end / kPiece;
    const bool is_last = level == a.level || next_first >= next_end;
#pragma unroll 1
    for (int side = 0; side < (is_last ? 1 : 2); ++side) {
      terms.add(level, side ? next_end * kPiece : first, side || is_last ? end : next_first * kPiece);
    }
    first = next_first;
    end = is_last ? 0 : next_end;
  }
  store_sums((Stored*)a.output + thread * Width, terms.sums);
}
