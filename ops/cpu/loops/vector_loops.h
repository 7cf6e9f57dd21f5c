// The inner loops of products, convolutions, pooling and attention, in f32. They are compiled for AVX2,
// AVX-512 and NEON, and one set is chosen at run time. The plain path does without them.
#pragma once

#include "base/dtype.h"
#include "ops/cpu/loops/quantized_tile.h"
#include "ops/cpu/loops/sweep.h"

namespace tape::cpu {

/// An element of a product is summed in runs of this many terms. A run is a chain of fused multiply-adds,
/// from zero and in order, and the runs are then added in order. Every loop keeps to that, so an element has
/// the same bits whatever the blocks, the layouts, and the rows that are computed with it.
inline constexpr std::int64_t kDepthRun = 256;
/// A product of so few rows reads its right operand once, where it lies.
inline constexpr std::int64_t kFewRows = 4;

/// The right operand of a product: [depth, columns].
struct RightOperand {
  const void* data;
  DType type = DType::F32;
  std::int64_t step_stride = 0;
  std::int64_t column_stride = 0;
  /// If it is not 0, `data` is a place in f32 strips of this depth, as `pack` writes them.
  std::int64_t packed_depth = 0;
};

/// The right is f32, f16 or bf16.
struct Product {
  float* sums;
  std::int64_t pitch;
  const float* left;
  std::int64_t left_pitch;
  RightOperand right;
  std::int64_t rows;
  std::int64_t columns;
  /// At least 1.
  std::int64_t depth;
  /// Whether the product is added to the sums.
  bool adds = false;
};

/// The words that a row of an IntegerProduct's left takes in its panel.
inline constexpr std::int64_t kIntegerPanelPitch = kDepthRun + 16;

/// Both operands are i8 or u8, and the left's rows are its "columns". Each row or column has a zero point.
struct IntegerProduct {
  std::uint32_t* sums;
  std::int64_t pitch;
  RightOperand left;
  RightOperand right;
  const std::int32_t* left_zeros;
  const std::int32_t* right_zeros;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Scratch memory.
  std::uint32_t* panel;
};

/// Some channels of [batch, height, width, pitch].
struct Pixels {
  const float* data;
  std::int64_t pitch;
  std::int64_t channels;
};

enum class WindowKind : std::uint8_t {
  Weighted,  // the sum of the taps, each times `weights`, which are [window's elements, pitch]
  Sum,       // divided by the step's element of `divisors`, if that is not null
  Maximum,   // with the `positions` of the first largest, if that is not null
  Chosen,    // the sum of the taps whose element of `chosen`, which lies as the source does, names them
};

/// Reduces each channel's window by itself. The results are [steps, channels].
struct Windows {
  WindowKind kind;
  SweepSteps steps;
  Pixels source;
  float* results;
  const float* weights = nullptr;
  const std::uint8_t* chosen = nullptr;
  std::int32_t* positions = nullptr;
  const float* divisors = nullptr;
};

/// A softmax over the keys seen so far: the largest score, and the sum of exp(score - top).
struct RunningSoftmax {
  float top = -std::numeric_limits<float>::infinity();
  float total = 0;
};

/// One query's products with some keys. Its room is a multiple of 16.
struct ScoreRow {
  float* scores;
  std::int64_t count;
  /// The keys that it sees.
  std::int64_t begin;
  std::int64_t end;
  float scale;
  /// Null, or as long as the room.
  const float* bias;
};

struct VectorLoops {
  const char* name;
  /// The columns of a strip.
  std::int64_t strip;

  void (*multiply)(const Product& product);
  void (*multiply_integers)(const IntegerProduct& product);
  /// Writes [strips, packed_depth, strip], from `to` on, for `depth` steps. Spare columns are zero.
  void (*pack)(float* to, std::int64_t packed_depth, const RightOperand& from, std::int64_t depth,
               std::int64_t columns);

  void (*multiply_tile)(const TileProduct& product);
  /// Writes the elements of some steps of a packed tile, as [columns, kTileRows].
  void (*decode_tile)(float* to, const TileLayout& layout, const std::uint32_t* tile, std::int64_t first_step,
                      std::int64_t end_step);

  /// Writes elements [first, first + count) of each step's [taps, channels], with zeros for padding. The
  /// count is at most kDepthRun.
  void (*gather_patches)(float* to, std::int64_t pitch, const SweepSteps& steps, const Pixels& source,
                         std::int64_t first, std::int64_t count);
  void (*reduce_windows)(const Windows& windows);
  /// Adds to [window's elements, channels] each tap times its step's gradient, of [batch, steps, channels].
  void (*correlate)(float* sums, const SweepSteps& steps, const Pixels& source, const float* gradients);

  /// Replaces products by exp(score - top), or 0 where hidden. Gives the factor for the earlier keys' sums.
  float (*exponentiate)(const ScoreRow& row, RunningSoftmax& softmax);
  void (*scale)(float* values, std::int64_t count, float factor);
  /// Attention's dropout, for the keys from `first` on.
  void (*drop)(float* shares, std::int64_t first, std::int64_t count, std::uint32_t noise,
               std::uint32_t below, float factor);
  /// Divides the exponentials by their total, and takes the shares' gradient to the products'.
  void (*softmax_gradient)(float* shares, float* gradient, std::int64_t count, float total, float scale);
};

namespace avx2 {
const VectorLoops& vector_loops();
}
namespace avx512 {
const VectorLoops& vector_loops();
}
namespace neon {
const VectorLoops& vector_loops();
}

}  // namespace tape::cpu
