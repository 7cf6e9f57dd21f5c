// Maps the lanes of a tile to offsets in a strided operand, a patch at a time.
#pragma once

#include <algorithm>
#include <array>

#include "ops/cpu/loops/tile_math.h"
#include "schema/tape.h"

namespace tape::cpu {

/// Positions in row-major order: `lines` runs of `width`, whose starts are `pitch` apart.
struct Rectangle {
  std::int64_t first = 0;
  std::int64_t width = 0;
  std::int64_t lines = 1;
  std::int64_t pitch = 0;

  std::int64_t count() const { return width * lines; }
};

/// Some rows, and a range of the elements of each. Rows that have elements are on one line.
struct Tile {
  Rectangle rows;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;
};

/// A patch that starts at this lane and at this element.
struct Run {
  std::int64_t lane;
  std::int64_t offset;
  Patch patch;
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

  /// How many positions apart its neighbours in memory are, if that is not 1 and they lie along an axis.
  std::optional<std::int64_t> transposed_pitch() const {
    std::int64_t pitch = axes_.back().extent;
    for (std::size_t axis = axes_.size() - 1; axis-- > 0 && fastest_stride() > 1;
         pitch *= axes_[axis].extent) {
      if (axes_[axis].stride == 1) {
        return pitch;
      }
    }
    return std::nullopt;
  }

  /// The positions as one patch from lane 0, if they are one.
  std::optional<Run> single_run(const Rectangle& positions) const {
    const Axis fastest = axes_.back();
    if (axes_.size() == 1) {
      return Run{0,
                 positions.first * fastest.stride,
                 {positions.width, fastest.stride, positions.lines, positions.pitch * fastest.stride}};
    }
    Run run{0, 0, {positions.width, fastest.stride, positions.lines}};
    std::int64_t rest = positions.first;
    std::int64_t step = positions.lines > 1 ? positions.pitch : 0;
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      const auto [extent, stride] = axes_[axis];
      const std::int64_t last = rest % extent + (axis + 1 == axes_.size() ? positions.width - 1 : 0);
      if (last + step % extent * (positions.lines - 1) >= extent) {
        return std::nullopt;
      }
      run.offset += rest % extent * stride;
      run.patch.line_stride += step % extent * stride;
      rest /= extent;
      step /= extent;
    }
    return run;
  }

  /// Visits positions [first, first + count) in row-major order. `lane` and `offset` are added to each run's.
  template <typename Visit>
  void for_each_run(std::int64_t first, std::int64_t count, std::int64_t lane, std::int64_t offset,
                    const Visit& visit) const {
    const Axis fastest = axes_.back();
    if (axes_.size() == 1) {
      visit(Run{lane, offset + first * fastest.stride, {count, fastest.stride}});
      return;
    }
    std::array<std::int64_t, kMaxKernelAxes> position;
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      position[axis] = first % axes_[axis].extent;
      first /= axes_[axis].extent;
      offset += position[axis] * axes_[axis].stride;
    }
    const std::size_t second = axes_.size() - 2;
    for (const std::int64_t end = lane + count; lane < end;) {
      std::size_t axis = second + 1;
      const std::int64_t length = std::min(end - lane, fastest.extent - position[axis]);
      const std::int64_t lines =
          length < fastest.extent ? 1
                                  : std::min((end - lane) / length, axes_[second].extent - position[second]);
      visit(Run{lane, offset, {length, fastest.stride, lines, axes_[second].stride}});
      lane += length * lines;
      position[second] += lines - 1;
      offset += (lines - 1) * axes_[second].stride;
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
    const Rectangle& rows = tile.rows;
    if (const std::optional<Run> run = rows.lines > 1 ? outer.single_run(rows) : std::nullopt) {
      visit(Run{0, offset + run->offset, run->patch});
      return;
    }
    if (rows.pitch == rows.width) {
      return outer.for_each_run(rows.first, rows.count(), 0, offset, visit);
    }
    for (std::int64_t line = 0; line < rows.lines; ++line) {
      outer.for_each_run(rows.first + line * rows.pitch, rows.width, line * rows.width, offset, visit);
    }
  }

  /// With `across_rows`, neighbouring lanes belong to neighbouring rows.
  template <typename Visit>
  void for_each_element(const Tile& tile, bool across_rows, const Visit& visit) const {
    const Rectangle columns{tile.first_column, tile.columns};
    const Rectangle& line = across_rows ? tile.rows : columns;
    const Rectangle& lines = across_rows ? columns : tile.rows;
    const Walk& fast = across_rows ? outer : inner;
    const std::optional<Run> whole = fast.single_run(line);
    (across_rows ? inner : outer).for_each_run(lines.first, lines.width, 0, offset, [&](const Run& slow) {
      const Patch& starts = slow.patch;
      for (std::int64_t part = 0; part < starts.lines; ++part) {
        const std::int64_t lane = (slow.lane + part * starts.count) * line.width;
        const std::int64_t start = slow.offset + part * starts.line_stride;
        if (whole) {
          visit(Run{
              lane, start + whole->offset, {line.width, whole->patch.stride, starts.count, starts.stride}});
        }
        for (std::int64_t step = 0; !whole && step < starts.count; ++step) {
          fast.for_each_run(line.first, line.width, lane + step * line.width, start + step * starts.stride,
                            visit);
        }
      }
    });
  }
};

}  // namespace tape::cpu
