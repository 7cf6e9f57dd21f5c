// Any matmul, on Eigen: the plain path that the vector loops are checked against, and the only one for f64.
// Both operands are copied, a square block at a time. An element has the same bits whatever rows and columns
// are computed with it.
#include <cstring>

#include "ops/cpu/routines/strided_operand.h"

namespace tape::cpu {
namespace {

class PlainMatmulRoutine final : public Routine {
 public:
  PlainMatmulRoutine(const Matmul& matmul, const Request& request)
      : left_(request, matmul.left),
        right_(request, matmul.right),
        product_(request, matmul.product),
        lane_width_(bytes_of(compute_type(product_.type))),
        store_(request.math.store(product_.type)),
        multiply_(request.math.product(product_.type)) {}

  Bytes workspace(int threads) const override { return 3 * kBlockBytes * threads; }

  void run(const RunContext& context) const override {
    const Index down = divide_rounding_up(product_.shape[1], kPlainBlock);
    const Index across = divide_rounding_up(product_.shape[2], kPlainBlock);
    context.run_tasks(product_.shape[0] * down * across, [&](Index task, int thread) {
      run_block(context, task / across / down, task / across % down * kPlainBlock,
                task % across * kPlainBlock, context.scratch + 3 * kBlockBytes * thread);
    });
  }

 private:
  static constexpr Bytes kBlockBytes = kPlainBlock * kPlainBlock * 8;

  static Patch patch_of(const StridedOperand& operand, Index rows, Index columns) {
    return {columns, operand.strides[2], rows, operand.strides[1], kPlainBlock};
  }

  void run_block(const RunContext& context, Index batch, Index row, Index column, std::byte* sums) const {
    const Index rows = std::min(kPlainBlock, product_.shape[1] - row);
    const Index columns = std::min(kPlainBlock, product_.shape[2] - column);
    const Index depth = left_.shape[2];
    std::byte* const left = sums + kBlockBytes;
    std::byte* const right = left + kBlockBytes;
    const Bytes pitch = kPlainBlock * lane_width_;
    // Spare lanes must not hold subnormal numbers, which are slow.
    std::memset(sums, 0, round_up(rows, kPlainRows) * pitch);
    std::memset(left + rows * pitch, 0, (round_up(rows, kPlainRows) - rows) * pitch);
    std::memset(right, 0, columns % kPlainColumns == 0 ? 0 : std::min(depth, kPlainBlock) * pitch);
    for (Index step = 0; step < depth && !context.cancelled; step += kPlainBlock) {
      const Index steps = std::min(kPlainBlock, depth - step);
      left_.load(left, left_.at(context, batch, row, step), patch_of(left_, rows, steps));
      right_.load(right, right_.at(context, batch, step, column), patch_of(right_, steps, columns));
      multiply_(sums, left, right, rows, columns, steps);
    }
    store_(product_.at(context, batch, row, column), sums, patch_of(product_, rows, columns));
  }

  StridedOperand left_;
  StridedOperand right_;
  StridedOperand product_;
  Bytes lane_width_;
  TileMath::Move store_;
  PlainProduct multiply_;
};

}  // namespace

Proposal propose_plain_gemm(const Request& request) {
  const auto* matmul = std::get_if<Matmul>(&request.operation);
  return matmul != nullptr ? proposed<PlainMatmulRoutine>(*matmul, request) : Declined();
}

}  // namespace tape::cpu
