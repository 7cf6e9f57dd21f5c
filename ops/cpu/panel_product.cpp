// The build defines TAPE_MULTIPLY as the function to define, and renames the Eigen namespace, so that the
// linker cannot mix the instruction sets.
//
// Eigen's own product packs both operands. This packs only the right, a strip at a time, which matters when
// the left has few rows.
#include "ops/cpu/panel_product.h"

#include <Eigen/Core>

namespace tape::cpu {
namespace {

using Index = std::int64_t;
namespace simd = Eigen::internal;

constexpr Index kLineBytes = 64;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the attributes of a packet.
template <typename T>
class Multiplier {
 public:
  static void multiply(const PanelProduct& product) {
    const Multiplier self(product);
    if (product.packed_right != nullptr) {
      self.by_packed_strips();
    } else if (!product.single_row) {
      self.by_strips();
    } else if (product.right.row_stride == 1) {
      self.by_dots();
    } else {
      self.by_scaled_rows();
    }
  }

 private:
  using Packet = typename simd::packet_traits<T>::type;
  static constexpr Index kLanes = simd::packet_traits<T>::size;
  /// A tile of sums fills half or more of the registers.
  static constexpr Index kStrip = 2 * kLanes;
  static constexpr int kTileRows = sizeof(Packet) == 64 ? 8 : 6;
  static constexpr Index kLineElements = kLineBytes / sizeof(T);

  explicit Multiplier(const PanelProduct& product)
      : own_(product), pitch_((product.columns + kColumnUnit - 1) / kColumnUnit * kColumnUnit) {}

  static Index least(Index first, Index second) { return first < second ? first : second; }
  static Packet load(const T* from) { return simd::ploadu<Packet>(from); }
  /// The address may lie past the operand, so it is not formed as a pointer into it.
  static void prefetch(const T* start, Index elements) {
    const auto address = reinterpret_cast<std::uintptr_t>(start) + elements * sizeof(T);
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  }

  T* sums() const { return static_cast<T*>(own_.sums); }
  T* packed() const { return static_cast<T*>(own_.packing); }
  const T* left() const { return static_cast<const T*>(own_.left.data); }
  const T* right(Index step, Index column) const {
    return static_cast<const T*>(own_.right.data) + step * own_.right.row_stride +
           column * own_.right.column_stride;
  }

  /// Packs kLanes columns, and gives the depth that it reached.
  Index pack_packets(Index column, T* to) const {
    Index step = 0;
    for (; own_.right.column_stride == 1 && step < own_.depth; ++step) {
      simd::pstore(to + step * kStrip, load(right(step, column)));
    }
    for (; step + kLanes <= own_.depth; step += kLanes) {
      simd::PacketBlock<Packet, kLanes> square;
#pragma GCC unroll 16
      for (Index lane = 0; lane < kLanes; ++lane) {
        square.packet[lane] = load(right(step, column + lane));
      }
      simd::ptranspose(square);
#pragma GCC unroll 16
      for (Index lane = 0; lane < kLanes; ++lane) {
        simd::pstore(to + (step + lane) * kStrip, square.packet[lane]);
      }
    }
    return step;
  }

  void pack(Index first) const {
    for (Index column = first; column < first + kStrip; column += kLanes) {
      T* const to = packed() + (column - first);
      for (Index step = column + kLanes <= own_.columns ? pack_packets(column, to) : 0; step < own_.depth;
           ++step) {
        for (Index lane = 0; lane < kLanes; ++lane) {
          to[step * kStrip + lane] = column + lane < own_.columns ? *right(step, column + lane) : 0;
        }
      }
    }
  }

  static constexpr Index kPackedLine = kPackedLineBytes / sizeof(T);

  const T* packed_ahead(Index column) const {
    return static_cast<const T*>(own_.packed_right) + column / kPackedLine * own_.packed_depth * kPackedLine +
           column % kPackedLine;
  }

  /// With `Ahead`, the strip is part of a matrix that was packed ahead of the run.
  template <int Rows, bool Ahead>
  void tile(Index row, Index column) const {
    if constexpr (Rows > 1) {
      if (row + Rows > own_.rows) {
        return tile<Rows - 1, Ahead>(row, column);
      }
    }
    Packet totals[Rows][2] = {};
    const T* factors = left() + row * own_.left.row_stride;
    const T* strip = Ahead ? packed_ahead(column) : packed();
    const Index apart = Ahead ? packed_ahead(column + kLanes) - strip : kLanes;
    constexpr Index kStep = Ahead ? kPackedLine : kStrip;
    const Index across = own_.left.row_stride;
    const Index along = own_.left.column_stride;
    for (Index step = own_.depth; step > 0; --step, strip += kStep, factors += along) {
      if constexpr (Ahead) {
        // The same line of the next strip.
        prefetch(strip, (kStrip + kPackedLine - 1) / kPackedLine * kPackedLine * own_.packed_depth);
        if constexpr (kStrip > kPackedLine) {
          prefetch(strip + apart, kStrip * own_.packed_depth);
        }
      }
      const Packet first = simd::pload<Packet>(strip);
      const Packet second = simd::pload<Packet>(strip + apart);
#pragma GCC unroll 8
      for (int line = 0; line < Rows; ++line) {
        const Packet factor = simd::pset1<Packet>(factors[line * across]);
        totals[line][0] = simd::pmadd(factor, first, totals[line][0]);
        totals[line][1] = simd::pmadd(factor, second, totals[line][1]);
      }
    }
#pragma GCC unroll 16
    for (int part = 0; part < 2 * Rows; ++part) {
      T* const to = sums() + (row + part / 2) * pitch_ + column + part % 2 * kLanes;
      simd::pstore(to, simd::padd(simd::pload<Packet>(to), totals[part / 2][part % 2]));
    }
  }

  /// Prefetches share number `share` of the strip at `column`, of `shares`.
  void prefetch_strip(Index column, Index share, Index shares) const {
    const bool by_columns = own_.right.row_stride == 1;
    const Index lines = by_columns ? kStrip : own_.depth;
    const Index stride = by_columns ? own_.right.column_stride : own_.right.row_stride;
    for (Index line = lines * share / shares; line < lines * (share + 1) / shares; ++line) {
      for (Index at = 0; at < (by_columns ? own_.depth : kStrip); at += kLineElements) {
        prefetch(right(0, column), line * stride + at);
      }
    }
  }

  void by_strips() const {
    const Index tiles = (own_.rows + kTileRows - 1) / kTileRows;
    for (Index column = 0; column < own_.columns; column += kStrip) {
      pack(column);
      for (Index number = 0; number < tiles; ++number) {
        if (column + kStrip < own_.columns) {
          prefetch_strip(column + kStrip, number, tiles);
        }
        tile<kTileRows, false>(number * kTileRows, column);
      }
    }
  }

  void by_packed_strips() const {
    for (Index column = 0; column < own_.columns; column += kStrip) {
      for (Index row = 0; row < own_.rows; row += kTileRows) {
        tile<kTileRows, true>(row, column);
      }
    }
  }

  void by_dots() const {
    constexpr Index kTogether = 4;
    for (Index column = 0; column < own_.columns; column += kTogether) {
      const T* weights[kTogether];
      Packet totals[kTogether] = {};
      for (Index each = 0; each < kTogether; ++each) {
        weights[each] = right(0, least(column + each, own_.columns - 1));
      }
      Index step = 0;
      for (; step + kLanes <= own_.depth; step += kLanes) {
#pragma GCC unroll 4
        for (Index each = 0; each < kTogether; ++each) {
          prefetch(weights[each], step + kTogether * own_.right.column_stride);
          totals[each] = simd::pmadd(load(left() + step), load(weights[each] + step), totals[each]);
        }
      }
      for (Index each = 0; each < kTogether; ++each) {
        T total = simd::predux(totals[each]);
        for (Index rest = step; rest < own_.depth; ++rest) {
          total += left()[rest] * weights[each][rest];
        }
        sums()[column + each] += total;
      }
    }
  }

  template <int Rows>
  void add_scaled_rows(Index step) const {
    Index column = 0;
    for (; column + kLanes <= own_.columns; column += kLanes) {
      Packet total = {};
#pragma GCC unroll 8
      for (int each = 0; each < Rows; ++each) {
        prefetch(right(step + each, column), Rows * own_.right.row_stride);
        total =
            simd::pmadd(simd::pset1<Packet>(left()[step + each]), load(right(step + each, column)), total);
      }
      simd::pstore(sums() + column, simd::padd(simd::pload<Packet>(sums() + column), total));
    }
    for (; column < own_.columns; ++column) {
      T total = 0;
      for (int each = 0; each < Rows; ++each) {
        total += left()[step + each] * *right(step + each, column);
      }
      sums()[column] += total;
    }
  }

  void by_scaled_rows() const {
    constexpr int kTogether = 8;
    Index step = 0;
    for (; step + kTogether <= own_.depth; step += kTogether) {
      add_scaled_rows<kTogether>(step);
    }
    for (; step < own_.depth; ++step) {
      add_scaled_rows<1>(step);
    }
  }

  PanelProduct own_;
  Index pitch_;
};
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

Multiply TAPE_MULTIPLY(DType type) {
  return type == DType::F64 ? Multiplier<double>::multiply : Multiplier<float>::multiply;
}

}  // namespace tape::cpu
