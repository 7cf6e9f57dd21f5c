// Maps the lanes of a tile to offsets in a strided operand, a straight run at a time.
#pragma once

#include <algorithm>
#include <array>

#include "schema/tape.h"

namespace tape::cpu {

/// A range of rows, and a range of the elements of each.
struct Tile {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;
};

/// `count` neighbouring lanes, from `lane`, whose elements are at offset, offset + stride, ...
struct Run {
  std::int64_t lane;
  std::int64_t count;
  std::int64_t offset;
  std::int64_t stride;
};

/// The outer or the inner axes, as one operand sees them.
class Walk {
 public:
  /// Adds a faster axis, joining it to the last one where the strides allow.
  void add_axis(std::int64_t extent, std::int64_t stride) {
    if (extent == 1) {
      return;
    }
    if (axes_.back().extent == 1 || axes_.back().stride == __int128{stride} * extent) {
      axes_.back() = {axes_.back().extent * extent, stride};
    } else {
      axes_.push_back({extent, stride});
    }
  }

  std::int64_t fastest_stride() const { return axes_.back().stride; }

  /// Visits positions [first, first + count) in row-major order. `lane` and `offset` are added to each run's.
  template <typename Visit>
  void for_each_run(std::int64_t first, std::int64_t count, std::int64_t lane, std::int64_t offset,
                    const Visit& visit) const {
    const Axis fastest = axes_.back();
    if (axes_.size() == 1) {
      visit(Run{lane, count, offset + first * fastest.stride, fastest.stride});
      return;
    }
    std::array<std::int64_t, kMaxKernelAxes> position;
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      position[axis] = first % axes_[axis].extent;
      first /= axes_[axis].extent;
      offset += position[axis] * axes_[axis].stride;
    }
    for (const std::int64_t end = lane + count; lane < end;) {
      std::size_t axis = axes_.size() - 1;
      const std::int64_t length = std::min(end - lane, fastest.extent - position[axis]);
      visit(Run{lane, length, offset, fastest.stride});
      lane += length;
      do {
        offset -= position[axis] * axes_[axis].stride;
        position[axis--] = 0;
      } while (axis > 0 && position[axis] + 1 == axes_[axis].extent);
      ++position[axis];
      offset += axes_[axis].stride;
    }
  }

 private:
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };
  std::vector<Axis> axes_ = {{1, 0}};
};

struct OperandWalk {
  std::int64_t offset = 0;
  Walk outer;
  Walk inner;

  template <typename Visit>
  void for_each_row(const Tile& tile, const Visit& visit) const {
    outer.for_each_run(tile.first_row, tile.rows, 0, offset, visit);
  }

  /// With `across_rows`, neighbouring lanes belong to neighbouring rows.
  template <typename Visit>
  void for_each_element(const Tile& tile, bool across_rows, const Visit& visit) const {
    const Walk& slow = across_rows ? inner : outer;
    const Walk& fast = across_rows ? outer : inner;
    const std::int64_t first = across_rows ? tile.first_row : tile.first_column;
    const std::int64_t count = across_rows ? tile.rows : tile.columns;
    slow.for_each_run(across_rows ? tile.first_column : tile.first_row,
                      across_rows ? tile.columns : tile.rows, 0, offset, [&](const Run& run) {
                        for (std::int64_t step = 0; step < run.count; ++step) {
                          fast.for_each_run(first, count, (run.lane + step) * count,
                                            run.offset + step * run.stride, visit);
                        }
                      });
  }
};

}  // namespace tape::cpu
