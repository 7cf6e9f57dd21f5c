#include <algorithm>
#include <cstring>

#include "ops/cpu/routine.h"

namespace tape::cpu {
namespace {

using Index = std::int64_t;

struct Operand {
  BufferId buffer;
  Index offset;
  Shape strides;

  Operand(const View& view, const SymbolValues& symbols)
      : buffer(view.buffer),
        offset(view.offset.evaluate(symbols)),
        strides(evaluate(view.strides, symbols)) {}
};

/// Each task is one block of the product, over the whole depth.
class MatmulRoutine final : public Routine {
 public:
  MatmulRoutine(const Matmul& matmul, const Block& block, const TileMath& math)
      : left_(matmul.left, block.symbols),
        right_(matmul.right, block.symbols),
        product_(matmul.product, block.symbols),
        shape_(evaluate(matmul.product.shape, block.symbols)),
        depth_(matmul.left.shape[2].evaluate(block.symbols)),
        type_(block.buffers[matmul.product.buffer].type),
        width_(bytes_of(type_)),
        lane_width_(bytes_of(compute_type(type_))),
        load_(math.load(type_)),
        store_(math.store(type_)),
        multiply_(math.multiply(type_)) {
    // Smaller blocks pack more often, so they shrink only until there are tasks for a few threads.
    constexpr Index kEnoughTasks = 4;
    constexpr Index kLeastWork = 1 << 17;
    while (tasks() < kEnoughTasks && std::max(block_rows_, block_columns_) > 48 &&
           block_rows_ * block_columns_ * std::min<Index>(depth_, kLeastWork) > 2 * kLeastWork) {
      Index& longer = block_rows_ > block_columns_ ? block_rows_ : block_columns_;
      longer = divide_rounding_up(longer, 16) * 8;
    }
  }

  Bytes scratch_bytes() const override { return 5 * kPanelBytes; }

  void run(const RunContext& context) const override {
    context.run_tasks(tasks(), [&](Index task, int thread) {
      run_task(context, task, context.scratch + thread * scratch_bytes());
    });
  }

 private:
  Index row_blocks() const { return divide_rounding_up(shape_[1], block_rows_); }
  Index column_blocks() const { return divide_rounding_up(shape_[2], block_columns_); }
  Index tasks() const { return shape_[0] * row_blocks() * column_blocks(); }

  std::byte* address(const RunContext& context, const Operand& operand, Index batch, Index row,
                     Index column) const {
    const Index element =
        operand.offset + batch * operand.strides[0] + row * operand.strides[1] + column * operand.strides[2];
    return context.buffers[operand.buffer] + element * width_;
  }

  /// The block at `start` where it lies if Eigen can read it there, and otherwise a copy in `spare`.
  Panel panel(const Operand& operand, const std::byte* start, Index rows, Index columns,
              std::byte* spare) const {
    const Index row_stride = operand.strides[1];
    const Index column_stride = operand.strides[2];
    if (width_ == lane_width_ && std::min(row_stride, column_stride) == 1) {
      return {start, row_stride, column_stride};
    }
    const bool by_columns = row_stride == 1 && rows > 1;
    const Index length = by_columns ? rows : columns;
    for (Index line = 0; line < (by_columns ? columns : rows); ++line) {
      load_(spare + line * length * lane_width_,
            start + line * (by_columns ? column_stride : row_stride) * width_, by_columns ? 1 : column_stride,
            length);
    }
    return by_columns ? Panel{spare, 1, length} : Panel{spare, length, 1};
  }

  void run_task(const RunContext& context, Index task, std::byte* scratch) const {
    const Index batch = task / (row_blocks() * column_blocks());
    const Index row = task / column_blocks() % row_blocks() * block_rows_;
    const Index column = task % column_blocks() * block_columns_;
    const Index rows = std::min(block_rows_, shape_[1] - row);
    const Index columns = std::min(block_columns_, shape_[2] - column);
    std::memset(scratch, 0, rows * columns * lane_width_);
    for (Index start = 0; start < depth_ && !context.cancelled; start += kPanelSize) {
      const Index depth = std::min(kPanelSize, depth_ - start);
      const Panel left =
          panel(left_, address(context, left_, batch, row, start), rows, depth, scratch + kPanelBytes);
      const Panel right = panel(right_, address(context, right_, batch, start, column), depth, columns,
                                scratch + 2 * kPanelBytes);
      multiply_(scratch, left, right, rows, columns, depth, scratch + 3 * kPanelBytes);
    }
    for (Index line = 0; line < rows; ++line) {
      store_(address(context, product_, batch, row + line, column), scratch + line * columns * lane_width_,
             product_.strides[2], columns);
    }
  }

  Operand left_;
  Operand right_;
  Operand product_;
  Shape shape_;
  Index depth_;
  DType type_;
  Bytes width_;
  Bytes lane_width_;
  TileMath::Move load_;
  TileMath::Move store_;
  TileMath::Multiply multiply_;
  Index block_rows_ = std::clamp<Index>(shape_[1], 1, kPanelSize);
  Index block_columns_ = std::clamp<Index>(shape_[2], 1, kPanelSize);
};

}  // namespace

std::unique_ptr<Routine> prepare_routine(const Matmul& matmul, const Block& block, const TileMath& math) {
  return std::make_unique<MatmulRoutine>(matmul, block, math);
}

}  // namespace tape::cpu
