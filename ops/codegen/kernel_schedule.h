// How a kernel's index space is dealt out to the threads of a GPU. The choice depends only on static
// sizes, alignment, index width and coarse size classes, so few variants of a kernel are compiled.
#pragma once

#include "ops/device.h"

namespace tape {

struct GpuLimits {
  /// Groups of threads that can run at once, at the least.
  int multiprocessors = 1;
  int max_group_threads = 256;
  /// Groups that can form a cluster, and so join their sums without a further launch.
  int cluster_groups = 1;
  /// Whether a group may take a two-dimensional tile, and not a run of rows.
  bool tiles = false;
  /// Whether the compiler issues together the loads of visits that no test separates.
  bool batches = false;
};

/// A group of an element-wise kernel takes `down` positions of `axis` by `across` vectors of the last axis.
/// Whole memory sectors are then used, whichever of the two an operand is contiguous along.
struct TransposeTile {
  std::size_t axis;
  int across;
  int down;
  /// The vectors that neighbours in a warp take, before they step down.
  int warp_across;
  /// Consecutive groups take this many tiles down, before they step across.
  int band;

  bool operator==(const TransposeTile&) const = default;
};

struct KernelSchedule {
  /// Whether neighbouring threads take neighbouring elements of a row, or else neighbouring rows. The
  /// vector axis is then the last inner axis, or else the last outer one.
  bool along_rows = false;
  /// Neighbours along the vector axis that one thread takes at a time.
  int vector = 1;
  /// Threads that share a row, and rows (or vectors of rows) in a group. Both are powers of two.
  int row_threads = 1;
  int group_rows = 1;
  /// If not 0, a thread visits at most this many vectors of its row and keeps them in registers.
  int cached = 0;
  /// Groups that share a row. Unless they are a cluster, each pass is then a launch, and passes meet in the
  /// workspace.
  std::int64_t splits = 1;
  bool clustered = false;
  /// Whether a thread takes several visits in each turn of its loop, to have more loads in flight.
  bool batched = false;
  std::optional<TransposeTile> tile = {};
  bool wide_index = false;
  /// For each operand, whether one aligned access moves a whole vector. A subscript may count the lanes, as
  /// that of a concatenation's part does.
  std::vector<bool> vector_access;

  /// Groups that cover all rows once. It is 0 if there is nothing to do.
  std::int64_t row_groups = 0;
  /// The workspace that each reduction needs.
  Bytes partial_bytes = 0;

  bool operator==(const KernelSchedule&) const = default;
  int group_threads() const { return row_threads * group_rows; }
};

/// The constant c, if `subscript` is the position along `axis` plus c.
std::optional<std::int64_t> offset_from_position(const Kernel& kernel, ValueId subscript, std::size_t axis);

/// Buffers must be aligned to 16 bytes.
KernelSchedule schedule_kernel(const Kernel& kernel, const Block& block, const GpuLimits& limits);

}  // namespace tape
