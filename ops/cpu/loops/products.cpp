// Products. With many rows, each strip of the right operand is packed, and widened, just before strips.h uses
// it. With a few, memory sets the pace: the right is then read once, and widened and transposed in registers.
// Lanes are always columns, which keeps the order of sums that vector_loops.h promises.
#include <algorithm>

#include "ops/cpu/loops/strips.h"

namespace tape::cpu::TAPE_SET {
namespace {

template <typename Visit>
void visit_stored(DType type, const Visit& visit) {
  type == DType::F32 ? visit(float{}) : type == DType::BF16 ? visit(BFloat{}) : visit(Half{});
}

/// The steps that 16 bytes of a column hold.
template <typename Stored>
constexpr Index kQuadSteps = 16 / sizeof(Stored);

/// Calls use(step, values) for each step in order, with the values of kLanes columns that lie along the
/// depth.
template <typename Stored, typename Use>
[[gnu::always_inline]] inline void for_quad(const Stored* from, Index column_stride, const Use& use) {
  constexpr Index kParts = 4 / sizeof(Stored);
  const std::array<Floats, 4> words = load_transposed(from, column_stride * Bytes{sizeof(Stored)});
#pragma GCC unroll 8
  for (Index step = 0; step < kQuadSteps<Stored>; ++step) {
    use(step, element_of<Stored>(words[step / kParts], step % kParts));
  }
}

template <typename Stored>
void pack_strip(float* to, const Stored* from, const RightOperand& layout, Index depth, Index columns) {
  const Index along = layout.step_stride;
  const Index across = layout.column_stride;
  if (across == 1 && columns >= kStrip) {
    for (Index step = 0; step < depth; ++step) {
      for (Index column = 0; column < kStrip; column += kLanes) {
        store(to + step * kStrip + column, load_floats(from + step * along + column));
      }
    }
    return;
  }
  for (Index column = 0; column < kStrip; column += kLanes) {
    const bool is_whole = column + kLanes <= columns;
    Index step = 0;
    for (; is_whole && across == 1 && step < depth; ++step) {
      store(to + step * kStrip + column, load_floats(from + step * along + column));
    }
    for (; is_whole && along == 1 && step + kQuadSteps<Stored> <= depth; step += kQuadSteps<Stored>) {
      for_quad(from + column * across + step, across,
               [&](Index later, Floats values) { store(to + (step + later) * kStrip + column, values); });
    }
    for (; step < depth; ++step) {
      store(to + step * kStrip + column, Floats{});
      for (Index each = column; each < std::min(columns, column + kLanes); ++each) {
        to[step * kStrip + each] = static_cast<float>(from[step * along + each * across]);
      }
    }
  }
}

void pack(float* to, Index packed_depth, const RightOperand& from, Index depth, Index columns) {
  visit_stored(from.type, [&]<typename Stored>(Stored) {
    for (Index column = 0; column < columns; column += kStrip) {
      pack_strip(to + column * packed_depth, element<Stored>(from, 0, column), from, depth, columns - column);
    }
  });
}

/// The columns from `first` on.
template <typename Stored>
void multiply_by_strips(const Product& product, Index first) {
  alignas(kCacheLine) std::array<float, kDepthRun * kStrip> spare;
  const RightOperand& right = product.right;
  const StripLines lines = lines_of(right, std::min(product.depth, kDepthRun), sizeof(Stored));
  const auto source = [&](Index step, Index column) {
    return right.packed_depth == 0
               ? element<Stored>(right, step, column)
               : static_cast<const Stored*>(right.data) + column * right.packed_depth + step * kStrip;
  };
  for (Index step = 0; step < product.depth; step += kDepthRun) {
    const Index depth = std::min(kDepthRun, product.depth - step);
    for (Index column = first; column < product.columns; column += kStrip) {
      const auto* strip = reinterpret_cast<const float*>(source(step, column));
      if (right.packed_depth == 0) {
        pack_strip(spare.data(), source(step, column), right, depth, product.columns - column);
        strip = spare.data();
      }
      // After the last strip comes the first of the next run, in this call or the next.
      const void* next =
          column + kStrip < product.columns ? source(step, column + kStrip) : source(step + depth, first);
      multiply_strip<float>(
          {product.sums + column, product.pitch, product.left + step, product.left_pitch, strip,
           product.columns - column, depth, product.adds || step > 0, next, lines.all()},
          product.rows);
    }
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): compilers keep plain arrays in registers.
void write_run(float* to, Floats total, bool adds) { store(to, adds ? load(to) + total : total); }

/// For a right operand whose steps are rows in memory. The chains pass through a buffer.
template <typename Stored, int Rows>
class AlongRows {
 public:
  static constexpr Index kUnit = kLanes;

  static void multiply(const Product& product, Index columns) {
    constexpr Index kTogether = 8;
    alignas(kCacheLine) std::array<float, Rows * kChunk> chains;
    for (Index first = 0; first < columns; first += kChunk) {
      const Index width = std::min(kChunk, columns - first);
      for (Index start = 0; start < product.depth; start += kDepthRun) {
        const Index end = std::min(start + kDepthRun, product.depth);
        std::fill_n(chains.begin(), Rows * width, 0.0F);
        Index step = start;
        for (; step + kTogether <= end; step += kTogether) {
          add_steps<kTogether>(product, chains.data(), step, first, width);
        }
        for (; step < end; ++step) {
          add_steps<1>(product, chains.data(), step, first, width);
        }
        for (Index row = 0; row < Rows; ++row) {
          for (Index column = 0; column < width; column += kLanes) {
            write_run(product.sums + row * product.pitch + first + column,
                      load(chains.data() + row * width + column), product.adds || start > 0);
          }
        }
      }
    }
  }

 private:
  static constexpr Index kChunk = 4096 / Rows / kLanes * kLanes;

  template <int Steps>
  static void add_steps(const Product& product, float* __restrict chains, Index step, Index first,
                        Index width) {
    const Stored* const from = element<Stored>(product.right, step, first);
    const Index along = product.right.step_stride;
    Floats factors[Rows][Steps];
    for (int each = 0; each < Rows * Steps; ++each) {
      factors[each / Steps][each % Steps] =
          broadcast(product.left[each / Steps * product.left_pitch + step + each % Steps]);
    }
    for (Index column = 0; column < width; column += kLanes) {
      Floats totals[Rows];
      for (int row = 0; row < Rows; ++row) {
        totals[row] = load(chains + row * width + column);
      }
#pragma GCC unroll 8
      for (int later = 0; later < Steps; ++later) {
        prefetch(from + later * along + column, Steps * along * Bytes{sizeof(Stored)});
        const Floats weights = load_floats(from + later * along + column);
        for (int row = 0; row < Rows; ++row) {
          totals[row] = multiply_add(factors[row][later], weights, totals[row]);
        }
      }
      for (int row = 0; row < Rows; ++row) {
        store(chains + row * width + column, totals[row]);
      }
    }
  }
};

/// For a right operand whose columns are rows in memory, as a linear layer's are.
template <typename Stored, int Rows>
class AlongColumns {
 public:
  static constexpr Index kUnit = 16;

  static void multiply(const Product& product, Index columns) {
    for (Index column = 0; column < columns; column += kUnit) {
      for (Index start = 0; start < product.depth; start += kDepthRun) {
        multiply_run(product, column, start, std::min(start + kDepthRun, product.depth));
      }
    }
  }

 private:
  static constexpr int kGroups = kUnit / kLanes;
  static constexpr Bytes kWidth = sizeof(Stored);

  static void multiply_run(const Product& product, Index column, Index start, Index end) {
    const Index across = product.right.column_stride;
    const Stored* const from = element<Stored>(product.right, 0, column);
    const float* const left = product.left;
    const Index left_pitch = product.left_pitch;
    Floats totals[kGroups][Rows] = {};
    const auto add = [&](int group, Index step, Floats weights) __attribute__((always_inline)) {
      for (int row = 0; row < Rows; ++row) {
        totals[group][row] =
            multiply_add(broadcast(left[row * left_pitch + step]), weights, totals[group][row]);
      }
    };
    // The next columns are prefetched as fast as these are read: in the order of memory, if they are dense.
    const bool is_dense = across == product.depth;
    const Bytes apart = is_dense ? kCacheLine : across * kWidth;
    Index step = start;
    for (; step + kQuadSteps<Stored> <= end; step += kQuadSteps<Stored>) {
      const Index quad = step / kQuadSteps<Stored>;
      const Bytes ahead = is_dense ? quad * 4 * kCacheLine : quad % 4 * 4 * apart + quad / 4 * kCacheLine;
      for (int line = 0; line < 4; ++line) {
        prefetch(from, kUnit * across * kWidth + ahead + line * apart);
      }
#pragma GCC unroll 4
      for (int group = 0; group < kGroups; ++group) {
        for_quad(
            from + group * kLanes * across + step,
            across, [&](Index later, Floats weights) __attribute__((always_inline)) {
              add(group, step + later, weights);
            });
      }
    }
    for (; step < end; ++step) {
#pragma GCC unroll 4
      for (int group = 0; group < kGroups; ++group) {
        std::array<Stored, kLanes> values;
        for (Index lane = 0; lane < kLanes; ++lane) {
          values[lane] = from[(group * kLanes + lane) * across + step];
        }
        add(group, step, load_floats(values.data()));
      }
    }
#pragma GCC unroll 16
    for (int each = 0; each < kGroups * Rows; ++each) {
      write_run(product.sums + each % Rows * product.pitch + column + each / Rows * kLanes,
                totals[each / Rows][each % Rows], product.adds || start > 0);
    }
  }
};
// NOLINTEND(modernize-avoid-c-arrays)

/// Gives the number of columns that it has done.
template <template <typename, int> class Method, typename Stored>
Index multiply_few_rows(const Product& product) {
  static constexpr std::array kByRows = {Method<Stored, 1>::multiply, Method<Stored, 2>::multiply,
                                         Method<Stored, 3>::multiply, Method<Stored, 4>::multiply};
  static_assert(kByRows.size() == kFewRows);
  const Index columns = product.columns - product.columns % Method<Stored, 1>::kUnit;
  kByRows[product.rows - 1](product, columns);
  return columns;
}

void multiply(const Product& product) {
  visit_stored(product.right.type, [&]<typename Stored>(Stored) {
    Index done = 0;
    if (product.rows <= kFewRows && product.right.packed_depth == 0) {
      done = product.right.column_stride == 1 ? multiply_few_rows<AlongRows, Stored>(product)
             : product.right.step_stride == 1 ? multiply_few_rows<AlongColumns, Stored>(product)
                                              : 0;
    }
    if (done < product.columns) {
      multiply_by_strips<Stored>(product, done);
    }
  });
}

}  // namespace

void add_product_loops(VectorLoops& loops) {
  loops.strip = kStrip;
  loops.multiply = multiply;
  loops.pack = pack;
}

}  // namespace tape::cpu::TAPE_SET
