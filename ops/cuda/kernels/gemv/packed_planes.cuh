// One plane of a packed matrix (base/quantised/weight_encoding.h), as packed_weights.cuh stages it.
//
// Layout. A line of 128 bytes has one word of each of a warp's 32 rows, as they lie in the matrix. A step's
// words of this plane are `Lines` lines from `FirstLine` on. Thread 4g + t reads 16 bytes of a line, which
// are rows 4g to 4g + 3.

struct FourRows {
  u32 lanes[4];

  TAPE_INLINE FourRows of(uint4 words, u32 shift) {
    return {words.x >> shift, words.y >> shift, words.z >> shift, words.w >> shift};
  }
};

// An item has `Bits` bits, and serves `Span` columns. A plane that the encoding lacks has no lines.
template <int Bits, int Span, int FirstWord, int Words, int FirstLine, int Lines>
struct Plane {
  static constexpr bool kExists = Lines > 0;
  static constexpr int kEndLine = FirstLine + Lines;
  static constexpr i64 kWordColumns = (i64)Span * (32 / Bits);

  // The lines that a thread's three neighbours read at the same time are moved to other banks.
  TAPE_INLINE u32 unit_of(u32 line, u32 unit) {
    return (FirstLine + line) * 8 + (unit ^ (Bits == 8 && Span == 1 ? line / 2 : line) % 4 * 2);
  }

  // `start` is the first word of rows 4 * (lane % 8) on. Past the plane's end, its last word stands in.
  TAPE_INLINE void copy(uint4* to, const u32* start, u32 step) {
    const u32 first_word = Words == 1 ? 0 : step * kStep / (u32)kWordColumns;
#pragma unroll
    for (int first = 0; first < Lines; first += 4) {
      const u32 line = first + threadIdx.x % 32 / 8;
      const u32 word = (i64)Words * kWordColumns % kStep == 0 && kStep % kWordColumns == 0
                           ? first_word + line
                           : min(first_word + line, (u32)Words - 1);
      if (Lines % 4 == 0 || line < Lines)
        copy_async(to + unit_of(line, threadIdx.x % 8), start + (u64)(FirstWord + word) * 64, true);
    }
  }

  // The items for this column of the step, in the low bits. Later items lie above them.
  TAPE_INLINE FourRows items(const uint4* from, u32 step, u32 column) {
    constexpr u32 kColumns = kWordColumns < 1 << 30 ? kWordColumns : 1 << 30;
    const u32 item = (step * kStep % kColumns + (Span % kStep == 0 ? 0 : column)) / Span;
    return FourRows::of(from[unit_of(Lines == 1 ? 0 : item / (32 / Bits), threadIdx.x % 32 / 4)],
                        item % (32 / Bits) * Bits);
  }

  // The first items, from the matrix itself.
  TAPE_INLINE FourRows first_items(const u32* start) {
    return FourRows::of(*(const uint4*)(start + (u64)FirstWord * 64), 0);
  }
};
