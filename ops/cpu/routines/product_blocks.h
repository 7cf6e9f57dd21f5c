// Cuts a batch of products into tasks. The cut never changes a result, so it may follow the number of
// threads.
#pragma once

#include "ops/cpu/routine.h"

namespace tape::cpu {

/// A block's left panel and its sums then share a second-level cache of 512 KiB.
inline constexpr Index kMostBlockRows = 144;
inline constexpr Index kMostBlockColumns = 256;
/// A panel's rows are a little more than a run apart, so that they fall in different sets of the cache.
inline constexpr Index kPanelPitch = kDepthRun + 16;
/// An epilogue may read so many values past a block of sums.
inline constexpr Index kSpareSums = 8;

class ProductBlocks {
 public:
  struct Block {
    Index matrix;
    Index row;
    Index rows;
    Index column;
    Index columns;
  };

  struct Shape {
    Index matrices;
    Index rows;
    Index columns;
    Index depth;
  };

  /// Blocks of columns start at multiples of `unit`.
  ProductBlocks(Shape shape, Index unit, int threads, Index most_columns = kMostBlockColumns)
      : shape_(shape),
        unit_(unit),
        down_(divide_rounding_up(shape.rows, kMostBlockRows)),
        across_(divide_rounding_up(units(), std::max<Index>(most_columns / unit, 1))) {
    // Smaller blocks pack more often, so they shrink only until the threads have even shares.
    constexpr Index kLeastWork = 1 << 16;
    while (count() < Index{8} * threads && count() % threads != 0 &&
           most_rows() * this->most_columns() * std::min(shape.depth + 16, kLeastWork) > 2 * kLeastWork) {
      const bool can_cut_rows = most_rows() >= 24;
      if (across_ < units() && (this->most_columns() >= most_rows() || !can_cut_rows)) {
        ++across_;
      } else if (can_cut_rows) {
        ++down_;
      } else {
        break;
      }
    }
  }

  Index count() const { return shape_.matrices * down_ * across_; }
  Index most_rows() const { return down_ == 0 ? 0 : divide_rounding_up(shape_.rows, down_); }
  Index most_columns() const { return across_ == 0 ? 0 : divide_rounding_up(units(), across_) * unit_; }
  Index most_sums() const { return most_rows() * most_columns() + kSpareSums; }

  Block operator[](Index task) const {
    const auto start = [](Index count, Index parts, Index part) {
      return part * (count / parts) + std::min(part, count % parts);
    };
    const Index down = task / across_ % down_;
    const Index row = start(shape_.rows, down_, down);
    const Index column = start(units(), across_, task % across_) * unit_;
    return {task / across_ / down_, row, start(shape_.rows, down_, down + 1) - row, column,
            std::min(start(units(), across_, task % across_ + 1) * unit_, shape_.columns) - column};
  }

 private:
  Index units() const { return divide_rounding_up(shape_.columns, unit_); }

  Shape shape_;
  Index unit_;
  Index down_;
  Index across_;
};

}  // namespace tape::cpu
