// The inner loops of generated kernels, over tiles small enough for the first-level cache, and a plain
// product. They are compiled for the baseline and for AVX2, and one set is chosen at run time.
//
// A tile holds values of a compute type, and has room for a multiple of 8 of them.
#pragma once

#include "base/dtype.h"
#include "schema/opcode.h"

namespace tape::cpu {

inline constexpr std::int64_t kTileLanes = 1024;
inline constexpr Bytes kTileBytes = kTileLanes * 8;

/// Lines of `count` values. Value i of line j is element i * stride + j * line_stride in memory, and lane
/// i + j * lane_pitch.
struct Patch {
  std::int64_t count;
  std::int64_t stride = 1;
  std::int64_t lines = 1;
  std::int64_t line_stride = 0;
  std::int64_t lane_pitch = count;

  bool operator==(const Patch&) const = default;
  /// Whether it is `total` neighbouring elements, as many as a Map may read and write.
  bool is_tile(std::int64_t total) const {
    return stride == 1 && count * lines == total && total % 8 == 0 && (lines == 1 || line_stride == count);
  }
};

/// Adds left * right to the sums. All are row-major with a pitch of kPlainBlock, and whole tiles of
/// kPlainRows by kPlainColumns are computed.
using PlainProduct = void (*)(void* sums, const void* left, const void* right, std::int64_t rows,
                              std::int64_t columns, std::int64_t depth);
inline constexpr std::int64_t kPlainBlock = 120;
inline constexpr std::int64_t kPlainRows = 4;
inline constexpr std::int64_t kPlainColumns = 8;

struct TileMath {
  /// out[i] = f(arguments[0][i], ...). It may go on to the next multiple of 8.
  using Map = void (*)(void* out, const void* const* arguments, std::int64_t count);
  /// Moves values between lanes and memory.
  using Move = void (*)(void* to, const void* from, const Patch& patch);
  /// The same with an offset for each lane. A negative one loads 0, and stores nothing.
  using MoveAt = void (*)(void* to, const void* from, const std::int64_t* offsets, std::int64_t count);
  /// Joins a tile of `rows` by `columns` into one total for each row. Totals of floats are f64.
  using Reduce = void (*)(void* totals, const void* tile, std::int64_t rows, std::int64_t columns);

  const char* eigen_version;
  /// `type` is that of the last argument.
  Map (*function)(Opcode opcode, DType type);
  /// compare(a, b) ? c : d, in one pass over f32. Null unless the opcode is a comparison.
  Map (*select)(Opcode comparison);
  Map (*cast)(DType to, DType from);
  Move (*load)(DType type);
  Move (*store)(DType type);
  MoveAt (*gather)(DType type);
  MoveAt (*scatter)(DType type);
  /// Writes the offset of each element of a patch that starts at `first`.
  void (*offsets)(std::int64_t* offsets, std::int64_t first, const Patch& patch);
  /// Adds each subscript times `stride` to its offset. If it is not in [0, extent), the offset becomes -1.
  void (*advance)(std::int64_t* offsets, const std::int64_t* subscripts, std::int64_t count,
                  std::int64_t extent, std::int64_t stride);
  /// Copies the indices, with 0 for those not in [0, limit). Gives the first such lane, or `count`.
  std::int64_t (*check)(std::int64_t* out, const std::int64_t* indices, const std::int64_t* limits,
                        std::int64_t count);
  /// With `across_rows`, neighbouring lanes belong to neighbouring rows.
  Reduce (*reduce)(Opcode reduction, DType type, bool across_rows);
  PlainProduct (*product)(DType type);
};

namespace baseline {
const TileMath& tile_math();
}
namespace avx2 {
const TileMath& tile_math();
}

}  // namespace tape::cpu
