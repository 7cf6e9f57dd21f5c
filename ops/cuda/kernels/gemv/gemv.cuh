// The products of one vector with matrices, as `kTerms` dot products for each of `kPoints` points. A thread
// takes its share of the matrices into registers first, which need not wait for the launch ahead.
//
// Defined before this text: those constants, and
//   weights(words, term, point)          where a dot product's weights start
//   vector_of(words, group, staging)     runs any prologue, and gives the vector
//   finish(words, point, dots)           runs the epilogues

constexpr int kLanes = 16 / sizeof(Stored);
typedef Vector<Stored, kLanes> Chunk;
typedef f32 Sums[kTerms][kShares][kBlockPoints];

// Each dot product's weights are consecutive. A team of threads takes `kEach` points.
struct AlongRows {
  Chunk held[kHeld][kEach][kTerms];

  TAPE_INLINE i32 depth_of(int turn) { return (turn * kTeam + threadIdx.x % kTeam) * kLanes; }

  TAPE_MEMBER void load(const u64* words, i32 first, i32) {
#pragma unroll
    for (int each = 0; each < kEach; ++each) {
      const i32 point = min(first + (i32)threadIdx.x / kTeam * kEach + each, kPoints - 1);
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
#pragma unroll
        for (int turn = 0; turn < kHeld; ++turn) {
          if (depth_of(turn) < kDepth)
            held[turn][each][term] = streamed(weights(words, term, point) + depth_of(turn));
        }
      }
    }
  }

  TAPE_MEMBER void multiply(const Stored* vector, i32, Sums& sums) const {
    f32 dots[kEach][kTerms] = {};
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      if (depth_of(turn) < kDepth) {
        f32 factors[kLanes];
        load_vector(factors, vector + depth_of(turn));
#pragma unroll
        for (int dot = 0; dot < kEach * kTerms; ++dot) {
          f32& sum = dots[dot / kTerms][dot % kTerms];
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane) {
            sum = fmaf(factors[lane], widen(held[turn][dot / kTerms][dot % kTerms].lanes[lane]), sum);
          }
        }
      }
    }
    constexpr int kInWarp = kTeam < 32 ? kTeam : 32;
#pragma unroll
    for (int dot = 0; dot < kEach * kTerms; ++dot) {
      const f32 sum = across<1, kInWarp>(dots[dot / kTerms][dot % kTerms]);
      if (threadIdx.x % kInWarp == 0) {
        sums[dot % kTerms][threadIdx.x % kTeam / 32][threadIdx.x / kTeam * kEach + dot / kTerms] = sum;
      }
    }
  }
};

// The weights of neighbouring points are consecutive. A team takes one row of them at a time, and the blocks
// of a cluster share the depth.
struct AlongColumns {
  Chunk held[kHeld][kTerms];

  TAPE_INLINE i32 depth_of(int turn, i32 rank) {
    return (rank * kHeld + turn) * (kThreads / kTeam) + threadIdx.x / kTeam;
  }

  TAPE_MEMBER void load(const u64* words, i32 first, i32 rank) {
    const i32 point = min(first + (i32)threadIdx.x % kTeam * kLanes, kPoints - kLanes);
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      const i64 depth = min(depth_of(turn, rank), kDepth - 1);
#pragma unroll
      for (int term = 0; term < kTerms; ++term)
        held[turn][term] = streamed(weights(words, term, point) + depth * kPitch);
    }
  }

  TAPE_MEMBER void multiply(const Stored* vector, i32 rank, Sums& sums) const {
    f32 dots[kTerms][kLanes] = {};
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      if (kSplits * kHeld * (kThreads / kTeam) == kDepth || depth_of(turn, rank) < kDepth) {
        const f32 factor = widen(vector[depth_of(turn, rank)]);
#pragma unroll
        for (int dot = 0; dot < kTerms * kLanes; ++dot) {
          f32& sum = dots[dot / kLanes][dot % kLanes];
          sum = fmaf(factor, widen(held[turn][dot / kLanes].lanes[dot % kLanes]), sum);
        }
      }
    }
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        dots[term][lane] = across<kTeam, 32>(dots[term][lane]);
      if (threadIdx.x % 32 < kTeam) {
        store_vector(&sums[term][rank * (kThreads / 32) + threadIdx.x / 32][threadIdx.x % 32 * kLanes],
                     dots[term]);
      }
    }
  }
};

template <bool Rows>
struct Layout {
  typedef AlongRows type;
};
template <>
struct Layout<false> {
  typedef AlongColumns type;
};

TAPE_INLINE void run(const u64* words, i32 group, bool settled) {
  typedef Cluster<kSplits> Blocks;
  Sums& sums = *(Sums*)block_memory;
  const i32 first = group / kSplits * kBlockPoints, rank = group % kSplits;
  Blocks::arrive();
  warm(words, group);
  if (!settled)
    follow();
  Layout<kPitch == 0>::type share;
  share.load(words, first, rank);
  follow();
  const Stored* vector = vector_of(words, group, (Stored*)(&sums + 1));
  Blocks::await();
  share.multiply(vector, rank, *Blocks::in_block(&sums, 0));
  Blocks::gather();
  if (rank == 0 && threadIdx.x < kBlockPoints && first + (i32)threadIdx.x < kPoints) {
    f32 dots[kTerms] = {};
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
#pragma unroll
      for (int other = 0; other < kShares; ++other)
        dots[term] += sums[term][other][threadIdx.x];
    }
    finish(words, first + threadIdx.x, dots);
  }
}
