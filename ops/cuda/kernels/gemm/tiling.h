// How a generated matrix product is cut into tiles.
#pragma once

#include "ops/cuda/kernels/subkernel.h"

namespace tape::cuda {

struct TiledShape {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool depth_is_static;
  /// The elements that the epilogue takes at a time.
  int lanes;
  /// Whether the right's columns are neighbours in memory.
  bool n_major = false;
  Bytes element = 2;

  /// The depth that a tile takes in one turn: 128 bytes of each row or column.
  std::int64_t turn_depth() const { return 128 / element; }
};

/// The constants of tiled_gemm.cuh.
struct Tiling {
  int rows = 0;
  int columns = 0;
  int splits = 1;
  /// Tiles that shared memory holds, and that are copied ahead of their turn.
  int slots = 0;
  int ahead = 0;

  int threads() const { return 2 * rows; }
  /// Vectors of the result for each thread.
  std::int64_t visits(int lanes) const {
    return divide_rounding_up(rows / splits * columns / lanes, threads());
  }
  Bytes slot_bytes(const TiledShape& shape) const;
  Bytes shared(const TiledShape& shape) const;
  std::int64_t blocks(const TiledShape& shape) const {
    return divide_rounding_up(shape.rows, rows) * divide_rounding_up(shape.columns, columns) * splits;
  }
};

/// The constants of direct_gemm.cuh.
struct DirectTiling {
  static constexpr int kThreads = 256;

  int rows = 0;
  int columns = 0;
  int shares = 1;
  int steps = 1;

  int warp_columns() const { return columns / (kThreads / 32 / shares); }
  std::int64_t blocks(const TiledShape& shape) const {
    return divide_rounding_up(shape.rows, rows) * divide_rounding_up(shape.columns, columns);
  }
};

inline constexpr std::int64_t kMostDirectDepth = 1024;

// Each is the fastest by an estimate that depends only on the shape, so that results repeat.

Tiling choose_tiling(const TiledShape& shape, const Target& target);
DirectTiling choose_direct_tiling(const TiledShape& shape, const Target& target);

}  // namespace tape::cuda
