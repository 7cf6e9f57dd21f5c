// A warp's 32 rows of a packed matrix, for pipelined_gemm.cuh. It takes every encoding as it lies in memory.
//
// Algorithm. Codes become exact f16 or bf16 levels around zero, by bit operations on a pair at a time: an
// integer is OR-ed into the mantissa of a power of two, which is then subtracted. Tensor cores sum the levels
// over a run of kRun columns that share a scale, and that sum is scaled in f32. So no weight is ever rounded.
// A zero point or a minimum multiplies the sum of the run's inputs, which is one more product, with ones.
//
// Layout. Thread 4g + t has rows 4g to 4g + 3, as two mma.sync tiles, and columns 8t to 8t + 7 of each 32.
//
// It follows packed_planes.cuh, and a Plane for each of the encoding's planes.

constexpr bool kHasOffsets = ZeroPoints::kExists || Minimums::kExists;

template <class Element>
struct Pairs;

#define TAPE_PAIRS(Element, fraction, bias)                                    \
  template <>                                                                  \
  struct Pairs<Element> {                                                      \
    static constexpr u32 kFraction = fraction, kBias = bias;                   \
    TAPE_INLINE u32 fma(u32 a, u32 b, u32 c) {                                 \
      asm("fma.rn." #Element "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c)); \
      return a;                                                                \
    }                                                                          \
  };
TAPE_PAIRS(f16, 10, 15)
TAPE_PAIRS(bf16, 7, 127)
typedef Pairs<Stored> Pair;

constexpr u32 kBoth = 0x10001, kNegative = 0x8000 * kBoth, kOnes = (Pair::kBias << Pair::kFraction) * kBoth;
// The power of two whose last place is 1.
constexpr u32 kWhole = (Pair::kBias + Pair::kFraction << Pair::kFraction) * kBoth;

// (bits & mask) | base, as one instruction.
TAPE_INLINE u32 inserted(u32 bits, u32 mask, u32 base) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(base));
  return bits;
}

// Columns `pair` and `pair + 4` of a word of nibbles. `high` has the further bits of the first four in its
// low half.
TAPE_INLINE u32 levels_of_nibbles(u32 word, u32 high, int pair) {
  u32 bits = inserted(word >> 4 * pair, 15 * kBoth, kWhole);
  if constexpr (kBits > 4)
    bits = inserted(high << 4 >> (kBits - 4) * pair, ((1 << kBits) - 16) * kBoth, bits);
  return Pair::fma(bits, kOnes, kNegative | kWhole | kCentre * kBoth);
}

// Bytes 2 * pair and 2 * pair + 1 of a word.
TAPE_INLINE u32 levels_of_bytes(u32 word, int pair) {
  u32 halves;
  // Each byte fills a half, with its top bit repeated.
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(halves) : "r"(word), "r"(pair == 0 ? 0x9180 : 0xb3a2));
  if constexpr (kFloatCodes) {
    // E4M3's fields are moved under this type's, and a power of two makes up for the other bias.
    const u32 bits = halves << (Pair::kFraction - 3) & (kNegative | (127 << (Pair::kFraction - 3)) * kBoth);
    return Pair::fma(bits, (2 * Pair::kBias - 7 << Pair::kFraction) * kBoth, kNegative);
  } else if constexpr (Pair::kFraction >= 8) {
    return Pair::fma(inserted(halves, 255 * kBoth, kWhole), kOnes, kNegative | kWhole | kCentre * kBoth);
  } else {
    // The mantissa has room for 7 bits. The top bit chooses whether 128 or 256 is subtracted.
    return Pair::fma(inserted(halves, 127 * kBoth, kWhole), kOnes,
                     inserted(~halves, 128 * kBoth, kNegative | kWhole));
  }
}

// A thread's levels for 32 columns, by row and pair.
struct Levels {
  u32 pairs[4][4];

  TAPE_MEMBER void read(const uint4* from, i32 step, int first) {
    const u32 column = first + threadIdx.x % 4 * 8;
    const FourRows codes = Codes::items(from, step, column);
    FourRows more = {};
    if constexpr (kBits == 8)
      more = Codes::items(from, step, column + 4);
    else if constexpr (kBits > 4)
      more = HighBits::items(from, step, column);
#pragma unroll
    for (int index = 0; index < 16; ++index) {
      const int row = index / 4, pair = index % 4;
      const u32 other = more.lanes[row];
      const u32 high = kBits == 6 ? __byte_perm(other, 0, 0x4140) : (other & 15) | (other & 0xf0) << 12;
      pairs[row][pair] = kBits == 8 ? levels_of_bytes(pair < 2 ? codes.lanes[row] : other, pair % 2)
                                    : levels_of_nibbles(codes.lanes[row], high, pair);
    }
  }

  // Eight inputs, in the order of the pairs.
  TAPE_INLINE uint4 paired(uint4 in) {
    return kBits == 8 ? in
                      : uint4{__byte_perm(in.x, in.z, 0x5410), __byte_perm(in.x, in.z, 0x7632),
                              __byte_perm(in.y, in.w, 0x5410), __byte_perm(in.y, in.w, 0x7632)};
  }

  TAPE_MEMBER void multiply(f32 (&dots)[2][4], f32 (&input_sums)[4], uint4 inputs) const {
    const uint4 in = paired(inputs);
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const u32(&up)[4] = pairs[2 * tile];
      const u32(&down)[4] = pairs[2 * tile + 1];
      Mma<Stored>::add(dots[tile], {up[0], down[0], up[1], down[1]}, in.x, in.y);
      Mma<Stored>::add(dots[tile], {up[2], down[2], up[3], down[3]}, in.z, in.w);
    }
    if constexpr (kHasOffsets) {
      Mma<Stored>::add(input_sums, {kOnes, kOnes, kOnes, kOnes}, in.x, in.y);
      Mma<Stored>::add(input_sums, {kOnes, kOnes, kOnes, kOnes}, in.z, in.w);
    }
  }
};

// Where the items of a run are found: in a stage, or for a whole row in the matrix.
struct StagedRun {
  const uint4* from;
  i32 step, column;

  template <class Which>
  TAPE_MEMBER FourRows items() const {
    return Which::items(from, step, column);
  }
};
struct WholeRow {
  const u32* start;

  template <class Which>
  TAPE_MEMBER FourRows items() const {
    return Which::first_items(start);
  }
};

TAPE_INLINE f32 value_of(f32, u32 bits) { return __uint_as_float(bits); }
template <class Narrow>
TAPE_INLINE f32 value_of(Narrow, u32 bits) {
  return widen(Narrow{(u16)bits});
}

// A weight of the thread's row is scale * level + offset.
struct Scaling {
  f32 scales[4], offsets[4];

  template <class Floats, class Factors, class Run>
  TAPE_INLINE void read(f32 (&values)[4], const Run& run) {
    const FourRows floats = run.template items<Floats>();
#pragma unroll
    for (int row = 0; row < 4; ++row)
      values[row] = value_of(Scale(), floats.lanes[row]);
    if constexpr (Factors::kExists) {
      const FourRows factors = run.template items<Factors>();
#pragma unroll
      for (int row = 0; row < 4; ++row)
        values[row] *= (i8)factors.lanes[row];
    }
  }

  template <class Run>
  TAPE_MEMBER explicit Scaling(const Run& run) {
    read<Scales, ScaleFactors>(scales, run);
    f32 minimums[4] = {};
    FourRows zero_points = {kZeroPoint, kZeroPoint, kZeroPoint, kZeroPoint};
    if constexpr (Minimums::kExists)
      read<Minimums, MinimumFactors>(minimums, run);
    if constexpr (ZeroPoints::kExists)
      zero_points = run.template items<ZeroPoints>();
#pragma unroll
    for (int row = 0; row < 4; ++row)
      offsets[row] = fmaf(scales[row], kCentre - (u8)zero_points.lanes[row], minimums[row]);
  }

  TAPE_MEMBER void add(f32 (&sums)[2][4], const f32 (&dots)[2][4], const f32 (&input_sums)[4]) const {
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      f32& sum = sums[index / 4][index % 4];
      sum = fmaf(dots[index / 4][index % 4], scales[index / 2], sum);
      if constexpr (kHasOffsets)
        sum = fmaf(input_sums[index % 2], offsets[index / 2], sum);
    }
  }
};

struct Slice {
  static constexpr int kUnits = MinimumFactors::kEndLine * 8;

  // By row tile and weight tile. With kOneScale for a whole row, they are not scaled until the end.
  f32 sums[kRowTiles][2][4] = {}, input_sums[kRowTiles][4] = {};

  // Rows past the last are the last four again.
  TAPE_INLINE const u32* start_of(const u64* args, int term, i32 point) {
    return weights(args, term, min(point, (kPoints - 1) / 4 * 4));
  }

  template <class... Planes>
  TAPE_INLINE void copy_planes(uint4* to, const u32* start, i32 step) {
    (Planes::copy(to, start, step), ...);
  }

  TAPE_INLINE void copy(uint4* to, const u64* args, int term, i32 first_point, i32 step) {
    const u32* const start = start_of(args, term, first_point + threadIdx.x % 8 * 4);
    copy_planes<Codes, HighBits>(to, start, step);
    if constexpr (!kOneScale)
      copy_planes<Scales, ScaleFactors, ZeroPoints, Minimums, MinimumFactors>(to, start, step);
  }

  template <class Inputs>
  TAPE_MEMBER void add_step(const uint4* from, i32 step, Inputs inputs_of) {
    constexpr int kPieces = (kRun + 31) / 32;
#pragma unroll
    for (int first = 0; first < kStep; first += kRun) {
      Levels levels[kPieces];
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        levels[piece].read(from, step, first / 32 * 32 + 32 * piece);
      if constexpr (kOneScale) {
#pragma unroll
        for (int tile = 0; tile < kRowTiles; ++tile)
          levels[0].multiply(sums[tile], input_sums[tile], inputs_of(tile, first));
        continue;
      }
      const Scaling scaling(StagedRun{from, step, first});
      // A run of 16 is the columns of two of the four threads, so the others' inputs count as zeros.
      const bool takes_part = kRun > 16 || threadIdx.x % 4 / 2 == first / 16 % 2;
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        f32 dots[2][4] = {}, run_sums[4] = {};
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece)
          levels[piece].multiply(dots, run_sums,
                                 takes_part ? inputs_of(tile, first / 32 * 32 + 32 * piece) : uint4{});
        scaling.add(sums[tile], dots, run_sums);
      }
    }
  }

  TAPE_MEMBER void end(const u64* args, int term, i32 first_point) {
    if constexpr (kOneScale) {
      const Scaling scaling(WholeRow{start_of(args, term, first_point + threadIdx.x % 32 / 4 * 4)});
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        f32 scaled[2][4] = {};
        scaling.add(scaled, sums[tile], input_sums[tile]);
        memcpy(sums[tile], scaled, sizeof scaled);
      }
    }
  }
};
