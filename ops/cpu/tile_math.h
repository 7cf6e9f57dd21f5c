// The CPU back end's inner loops, over tiles small enough for the first-level cache. They are compiled
// once for each instruction set, and one set is chosen at run time.
//
// A tile holds values of a compute type, is aligned to 64 bytes, and has room for kTileLanes of any type.
#pragma once

#include "ops/cpu/panel_product.h"
#include "schema/opcode.h"

namespace tape::cpu {

inline constexpr std::int64_t kTileLanes = 1024;
inline constexpr Bytes kTileBytes = kTileLanes * 8;

struct TileMath {
  /// out[i] = f(arguments[0][i], ...). It may also overwrite the lanes after `count`.
  using Map = void (*)(void* out, const void* const* arguments, std::int64_t count);
  /// Moves `count` values between dense lanes and memory, in which they lie `stride` elements apart.
  using Move = void (*)(void* to, const void* from, std::int64_t stride, std::int64_t count);
  /// Joins a tile of `rows` by `columns` into one total for each row. Totals of floats are f64.
  using Reduce = void (*)(void* totals, const void* tile, std::int64_t rows, std::int64_t columns);

  const char* name;
  const char* eigen_version;
  /// `type` is that of the last argument.
  Map (*function)(Opcode opcode, DType type);
  Map (*cast)(DType to, DType from);
  Move (*load)(DType type);
  Move (*store)(DType type);
  /// With `across_rows`, neighbouring lanes belong to neighbouring rows.
  Reduce (*reduce)(Opcode reduction, DType type, bool across_rows);
  Multiply (*multiply)(DType type);
};

const TileMath& baseline_math();
const TileMath& avx2_math();

}  // namespace tape::cpu
