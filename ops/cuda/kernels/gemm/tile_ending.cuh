// How a tile of a product ends. Its sums pass through shared memory, which joins the `kShares` shares of the
// depth and turns the instructions' pairs into whole vectors. A block finishes `kOwnRows` rows of `kColumns`.
//
// Defined before this text: the constants, and
//   rows(words), columns(words), depth(words)
//   Fetched, fetch(words, fetched, visit, flat, column)   the epilogue's operands, taken into registers
//   finish(words, fetched, visit, flat, product)          runs it on kLanes elements

constexpr int kPitch = kColumns + 8;

// A thread finishes vectors of one column, kDown rows apart.
struct Ending {
  static constexpr int kAcross = kColumns / kLanes, kDown = kThreads / kAcross;
  const u64* words;
  i32 first_row, first_column;
  Fetched fetched;

  TAPE_MEMBER void fetch_operands() {
    const i32 row = first_row + threadIdx.x / kAcross;
    const i32 column = min(first_column + (i32)threadIdx.x % kAcross * kLanes, columns(words) - kLanes);
#pragma unroll
    for (int visit = 0; visit < kVisits; ++visit) {
      fetch(words, fetched, visit, min(row + visit * kDown, rows(words) - 1) * columns(words) + column,
            column);
    }
  }

  TAPE_MEMBER void run(const Partial* partials) const {
    const i32 own_column = threadIdx.x % kAcross * kLanes, column = first_column + own_column;
#pragma unroll
    for (int visit = 0; visit < kVisits; ++visit) {
      const i32 own_row = threadIdx.x / kAcross + visit * kDown, row = first_row + own_row;
      if (own_row >= kOwnRows || row >= rows(words) || column >= columns(words))
        continue;
      const Partial* const from = partials + own_row * kPitch + own_column;
      Held<Stored, kLanes> product;
      if constexpr (kShares == 1) {
        product.read((const Stored*)from);
      } else {
        f32 total[kLanes] = {}, share[kLanes];
#pragma unroll
        for (int other = 0; other < kShares; ++other) {
          load_vector(share, from + other * kOwnRows * kPitch);
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane)
            total[lane] += share[lane];
        }
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane)
          narrow(product.whole.lanes[lane], total[lane]);
      }
      finish(words, fetched, visit, row * columns(words) + column, product);
    }
  }
};
