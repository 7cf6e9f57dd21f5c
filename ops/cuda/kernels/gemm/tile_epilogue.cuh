// How a tile of a product ends. Its sums pass through shared memory, which joins the `kShares` shares of the
// depth and turns the instructions' pairs into whole vectors. A block finishes `kOwnRows` rows of `kColumns`.
//
// Defined before this text: the constants, and
//   rows(args), columns(args), depth(args)
//   Fetched, fetch(args, fetched, visit, flat, column)   the epilogue's operands, taken into registers
//   finish(args, fetched, visit, flat, product)          runs it on kLanes elements

constexpr int kPitch = kColumns + 8;

// A thread finishes vectors of one column, kDown rows apart.
struct TileEpilogue {
  static constexpr int kAcross = kColumns / kLanes, kDown = kThreads / kAcross;
  const u64* args;
  i32 first_row, first_column;
  Fetched fetched;

  TAPE_MEMBER void fetch_operands() {
    const i32 row = first_row + threadIdx.x / kAcross;
    const i32 column = min(first_column + (i32)threadIdx.x % kAcross * kLanes, columns(args) - kLanes);
#pragma unroll
    for (int visit = 0; visit < kVisits; ++visit) {
      fetch(args, fetched, visit, min(row + visit * kDown, rows(args) - 1) * columns(args) + column, column);
    }
  }

  TAPE_MEMBER void run(const Partial* partials) const {
    const i32 own_column = threadIdx.x % kAcross * kLanes, column = first_column + own_column;
#pragma unroll
    for (int visit = 0; visit < kVisits; ++visit) {
      const i32 own_row = threadIdx.x / kAcross + visit * kDown, row = first_row + own_row;
      if (own_row >= kOwnRows || row >= rows(args) || column >= columns(args))
        continue;
      const Partial* const from = partials + own_row * kPitch + own_column;
      Registers<Stored, kLanes> product;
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
      finish(args, fetched, visit, row * columns(args) + column, product);
    }
  }
};
