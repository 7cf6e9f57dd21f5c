#include <algorithm>
#include <cstring>

#include "ops/cpu/routine.h"

namespace tape::cpu {
namespace {

using Index = std::int64_t;

/// Up to this many rows, a weight that was packed ahead saved a tenth to a quarter of the time on an EPYC.
constexpr Index kMostRowsForPackedWeights = 32;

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
  MatmulRoutine(const Matmul& matmul, const Block& block, const TileMath& math, int threads)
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
    // A single row that needs no copies takes long runs, which memory delivers faster.
    if (shape_[1] == 1 && lies_ready(left_) && left_.strides[2] == 1 && lies_ready(right_)) {
      block_columns_ = std::clamp<Index>(shape_[2], 1, 16 * kPanelSize);
      block_depth_ = 16 * kPanelSize;
    }
    // Smaller blocks pack more often, so they shrink only until the threads have even shares.
    constexpr Index kLeastWork = 1 << 16;
    const auto is_even = [&] {
      return tasks() >= Index{6} * threads || (tasks() % threads == 0 && shape_[2] % block_columns_ == 0);
    };
    while (threads > 1 && !is_even() && std::max(block_rows_, block_columns_) > kColumnUnit &&
           block_rows_ * block_columns_ * std::min(depth_, kLeastWork) > 2 * kLeastWork) {
      if (block_columns_ > kColumnUnit && 4 * block_columns_ > block_rows_) {
        block_columns_ = padded(block_columns_ / 2);
      } else {
        block_rows_ = divide_rounding_up(block_rows_, 16) * 8;
      }
    }
  }

  /// Asks for the right operand, one matrix of f32 or f64, as strips of kPackedLineBytes.
  void ask_for_packing() {
    packing_ = {right_.buffer,
                fmt::format("cpu strips of {} x {} at {} by {}", depth_, shape_[2], right_.offset,
                            to_string(right_.strides)),
                padded(shape_[2]) * depth_ * width_,
                [this](Placement copy, Placement weight) { pack(address_of(copy), address_of(weight)); }};
  }

  Bytes workspace(int threads) const override { return kScratchBytes * threads; }
  const WeightPacking* packing() const override { return packing_ ? &*packing_ : nullptr; }

  void run(const RunContext& context) const override {
    context.run_tasks(tasks(), [&](Index task, int thread) {
      run_task(context, task, context.scratch + thread * kScratchBytes);
    });
  }

 private:
  static constexpr Bytes kScratchBytes = 4 * kPanelBytes;

  void pack(std::byte* to, const std::byte* weight) const {
    const Index line = kPackedLineBytes / width_;
    std::memset(to, 0, padded(shape_[2]) * depth_ * width_);
    for (Index column = 0; column < shape_[2]; column += line) {
      for (Index step = 0; step < depth_; ++step, to += kPackedLineBytes) {
        const Index first = right_.offset + step * right_.strides[1] + column * right_.strides[2];
        load_(to, weight + first * width_, right_.strides[2], std::min(line, shape_[2] - column));
      }
    }
  }

  static Index padded(Index columns) { return divide_rounding_up(columns, kColumnUnit) * kColumnUnit; }

  bool lies_ready(const Operand& operand) const {
    return width_ == lane_width_ && std::min(operand.strides[1], operand.strides[2]) >= 0 &&
           (operand.strides[1] == 1 || operand.strides[2] == 1);
  }

  Index row_blocks() const { return divide_rounding_up(shape_[1], block_rows_); }
  Index column_blocks() const { return divide_rounding_up(shape_[2], block_columns_); }
  Index tasks() const { return shape_[0] * row_blocks() * column_blocks(); }

  std::byte* address(const RunContext& context, const Operand& operand, Index batch, Index row,
                     Index column) const {
    const Index element =
        operand.offset + batch * operand.strides[0] + row * operand.strides[1] + column * operand.strides[2];
    return context.buffers[operand.buffer] + element * width_;
  }

  /// The block at `start` where it lies if the product can read it there, and otherwise a copy in `spare`.
  Panel panel(const Operand& operand, const std::byte* start, Index rows, Index columns,
              std::byte* spare) const {
    const Index row_stride = operand.strides[1];
    const Index column_stride = operand.strides[2];
    if (lies_ready(operand) && (rows > 1 || column_stride == 1 || &operand == &right_)) {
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
    const Bytes pitch = padded(columns) * lane_width_;
    std::memset(scratch, 0, rows * pitch);
    for (Index start = 0; start < depth_ && !context.cancelled; start += block_depth_) {
      const Index depth = std::min(block_depth_, depth_ - start);
      const Panel left =
          panel(left_, address(context, left_, batch, row, start), rows, depth, scratch + kPanelBytes);
      PanelProduct product{
          scratch, left, {}, rows, columns, depth, shape_[1] == 1, scratch + 3 * kPanelBytes};
      if (context.packed != nullptr) {
        product.packed_right = context.packed + column * depth_ * width_ + start * kPackedLineBytes;
        product.packed_depth = depth_;
      } else {
        product.right = panel(right_, address(context, right_, batch, start, column), depth, columns,
                              scratch + 2 * kPanelBytes);
      }
      multiply_(product);
    }
    for (Index line = 0; line < rows; ++line) {
      store_(address(context, product_, batch, row + line, column), scratch + line * pitch,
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
  Multiply multiply_;
  Index block_rows_ = std::clamp<Index>(shape_[1], 1, kPanelSize);
  Index block_columns_ = std::clamp<Index>(shape_[2], 1, kPanelSize);
  Index block_depth_ = kPanelSize;
  std::optional<WeightPacking> packing_;
};

}  // namespace

Proposal propose_packed_gemm(const Request& request) {
  const auto* matmul = std::get_if<Matmul>(&request.operation);
  if (matmul == nullptr || request.block.buffers[matmul->right.buffer].storage != BufferClass::Constant) {
    return Declined();
  }
  const Shape shape = request.shape_of(matmul->product);
  if (auto unmet = first_unmet({
          {!is_narrow_float(request.type_of(matmul->right)),
           "a packed copy of narrow floats would be twice their size"},
          {shape[0] == 1, "the weight is a batch of matrices"},
          {shape[1] > 1, "one row reads the weight as it lies"},
          {shape[1] <= kMostRowsForPackedWeights, "so many rows share the cost of packing on each run"},
          {shape[2] >= kColumnUnit && count_of(request.shape_of(matmul->right)) > 0,
           "the weight is too small to pack"},
      })) {
    return *unmet;
  }
  auto routine = std::make_unique<MatmulRoutine>(*matmul, request.block, request.math, request.threads);
  routine->ask_for_packing();
  return std::unique_ptr<Routine>(std::move(routine));
}

Proposal propose_gemm(const Request& request) {
  const auto* matmul = std::get_if<Matmul>(&request.operation);
  return matmul != nullptr ? proposed<MatmulRoutine>(*matmul, request.block, request.math, request.threads)
                           : Declined();
}

}  // namespace tape::cpu
