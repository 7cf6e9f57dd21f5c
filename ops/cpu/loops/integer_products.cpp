// Products of bytes, on the micro-kernel of strips.h. A lane holds two steps of the depth, of 16 bits each.
#include "ops/cpu/loops/strips.h"

namespace tape::cpu::TAPE_SET {
namespace {

/// Each word of the strip holds two steps, less the column's zero point.
template <typename Stored>
void pack_pairs(std::uint32_t* to, const Stored* from, const RightOperand& layout, const std::int32_t* zeros,
                Index depth, Index columns) {
  for (Index column = 0; column < kStrip; column += kLanes) {
    const Index lanes = std::clamp<Index>(columns - column, 0, kLanes);
    const bool is_run = lanes == kLanes && layout.column_stride == 1;
    Ints zero = {};
    for (Index lane = 0; lane < lanes; ++lane) {
      zero[lane] = zeros[column + lane];
    }
    const auto line = [&](Index step) {
      const Stored* const start = from + step * layout.step_stride + column * layout.column_stride;
      Ints values = is_run ? load_integers(start) : zero;
      for (Index lane = 0; !is_run && lane < lanes; ++lane) {
        values[lane] = start[lane * layout.column_stride];  // NOLINT(bugprone-signed-char-misuse)
      }
      return Words(values - zero);
    };
    for (Index step = 0; step < depth; step += 2) {
      store(to + step / 2 * kStrip + column,
            (line(step) & 0xffffU) | (step + 1 < depth ? line(step + 1) << 16 : Words{}));
    }
  }
}

template <typename Stored>
void multiply_bytes(const IntegerProduct& product, const std::int32_t* zeros) {
  constexpr Index kRun = 2 * kDepthRun;
  alignas(kCacheLine) std::array<std::uint32_t, kDepthRun * kStrip> strip;
  const RightOperand& right = product.right;
  const StripLines lines = lines_of(right, std::min(product.depth, kRun), 1);
  for (Index step = 0; step < product.depth; step += kRun) {
    const Index depth = std::min(kRun, product.depth - step);
    for (Index column = 0; column < product.columns; column += kStrip) {
      pack_pairs(strip.data(), element<Stored>(right, step, column), right, zeros + column, depth,
                 product.columns - column);
      multiply_strip<std::uint32_t>(
          {product.sums + column, product.pitch, reinterpret_cast<const std::uint32_t*>(product.left + step),
           product.left_pitch / 2, strip.data(), product.columns - column, (depth + 1) / 2,
           product.adds || step > 0, element<Stored>(right, step, column + kStrip), lines.all()},
          product.rows);
    }
  }
}

void multiply_integers(const IntegerProduct& product, const std::int32_t* zeros) {
  (product.right.type == DType::I8 ? multiply_bytes<std::int8_t> : multiply_bytes<std::uint8_t>)(product,
                                                                                                 zeros);
}

void centre_bytes(std::int16_t* to, const RightOperand& from, Index depth, std::int32_t zero) {
  // Flipping the top bit makes a signed byte an unsigned one that is 128 more.
  const int flip = from.type == DType::I8 ? 128 : 0;
  const auto* bytes = static_cast<const std::uint8_t*>(from.data);
  const Index stride = from.step_stride;
  for (Index step = 0; step < depth; ++step) {
    to[step] = static_cast<std::int16_t>((bytes[step * stride] ^ flip) - (zero + flip));
  }
  to[depth] = 0;
}

}  // namespace

void add_integer_loops(VectorLoops& loops) {
  loops.multiply_integers = multiply_integers;
  loops.centre_bytes = centre_bytes;
}

}  // namespace tape::cpu::TAPE_SET
