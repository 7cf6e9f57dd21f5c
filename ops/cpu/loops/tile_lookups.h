// The loops of tile_math.cpp that turn subscripts into offsets. An offset is negative once a subscript has
// been outside its axis.
#pragma once

#include "ops/cpu/loops/tile_math.h"
#include "ops/cpu/loops/vectors.h"

namespace tape::cpu::TAPE_SET {

inline void write_offsets(Index* __restrict offsets, Index first, const Patch& patch) {
  const auto [count, stride, lines, line_stride, lane_pitch] = patch;
  for (Index line = 0; line < lines; ++line, offsets += count) {
    for (Index step = 0; step < count; ++step) {
      offsets[step] = first + line * line_stride + step * stride;
    }
  }
}

inline void advance_offsets(Index* __restrict offsets, const Index* __restrict subscripts, Index count,
                            Index extent, Index stride) {
  for (Index lane = 0; lane < count; ++lane) {
    // The product of a subscript that is outside may wrap.
    const auto moved =
        static_cast<Index>(offsets[lane] + static_cast<std::uint64_t>(subscripts[lane]) * stride);
    offsets[lane] = (((offsets[lane] | subscripts[lane]) >= 0) & (subscripts[lane] < extent)) ? moved : -1;
  }
}

inline Index check_indices(Index* __restrict out, const Index* indices, const Index* limits, Index count) {
  Index outside = 0;
  for (Index lane = 0; lane < count; ++lane) {
    const Index mask = ((indices[lane] < 0) | (indices[lane] >= limits[lane])) ? -1 : 0;
    out[lane] = indices[lane] & ~mask;
    outside |= mask;
  }
  Index first = outside == 0 ? count : 0;
  while (first < count && indices[first] >= 0 && indices[first] < limits[first]) {
    ++first;
  }
  return first;
}

}  // namespace tape::cpu::TAPE_SET
