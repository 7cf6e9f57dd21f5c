// Products of 8-bit integers. Both operands lose their zero points as they are widened to 16 bits, and the
// micro-kernel multiplies pairs of those into 32-bit sums. Nothing saturates.
#include "ops/definitions/composites/layers/integer_product.h"

#include "ops/cpu/result_writer.h"
#include "ops/cpu/routines/product_blocks.h"
#include "ops/cpu/routines/strided_operand.h"

namespace tape::cpu {
namespace {

class IntegerProductRoutine final : public Routine {
 public:
  IntegerProductRoutine(const Composite& composite, const Request& request)
      : loops_(*request.vectors),
        left_(request, composite.inputs[0]),
        right_(request, composite.inputs[1]),
        left_zeros_(request, composite.inputs[2]),
        right_zeros_(request, composite.inputs[3]),
        writer_(request, composite.outputs[0]),
        blocks_({left_.shape[0], left_.shape[1], right_.shape[2], left_.shape[2]}, loops_.strip,
                request.threads),
        sums_(layout_.add<std::uint32_t>(blocks_.most_sums())),
        panel_(layout_.add<std::int16_t>(blocks_.most_rows() * kPitch)),
        zeros_(layout_.add<std::int32_t>(blocks_.most_columns())),
        epilogue_(layout_.add<std::byte>(writer_.scratch_bytes())) {}

  Bytes workspace(int threads) const override { return layout_.bytes() * threads; }
  bool fuses_epilogue() const override { return writer_.fuses_epilogue(); }

  void run(const RunContext& context) const override {
    context.run_tasks(blocks_.count(), [&](Index task, int thread) {
      run_block(context, blocks_[task], context.scratch + thread * layout_.bytes());
    });
  }

 private:
  static constexpr Index kRun = 2 * kDepthRun;
  static constexpr Index kPitch = 2 * kPanelPitch;

  static std::int32_t value_at(DType type, const std::byte* byte) {
    const auto bits = std::to_integer<std::int32_t>(*byte);
    return type == DType::I8 && bits >= 128 ? bits - 256 : bits;
  }

  void run_block(const RunContext& context, const ProductBlocks::Block& block, std::byte* scratch) const {
    const auto [batch, row, rows, column, columns] = block;
    for (Index each = 0; each < columns; ++each) {
      zeros_.in(scratch)[each] = value_at(right_.type, right_zeros_.at(context, batch, 0, column + each));
    }
    IntegerProduct product{sums_.in(scratch), columns, panel_.in(scratch), kPitch, {}, rows, columns, 0};
    for (Index step = 0; step < left_.shape[2] && !context.cancelled; step += kRun, product.adds = true) {
      product.depth = std::min(kRun, left_.shape[2] - step);
      for (Index line = 0; line < rows; ++line) {
        loops_.centre_bytes(panel_.in(scratch) + line * kPitch,
                            {left_.at(context, batch, row + line, step), left_.type, left_.strides[2]},
                            product.depth, value_at(left_.type, left_zeros_.at(context, batch, row + line)));
      }
      product.right = {right_.at(context, batch, step, column), right_.type, right_.strides[1],
                       right_.strides[2]};
      loops_.multiply_integers(product, zeros_.in(scratch));
    }
    const Index pitch = right_.shape[2];
    writer_.write(context, epilogue_.in(scratch), product.sums,
                  {(batch * left_.shape[1] + row) * pitch + column, columns, rows, pitch});
  }

  const VectorLoops& loops_;
  StridedOperand left_;
  StridedOperand right_;
  StridedOperand left_zeros_;
  StridedOperand right_zeros_;
  ResultWriter writer_;
  ProductBlocks blocks_;
  ScratchLayout layout_;
  ScratchLayout::Part<std::uint32_t> sums_;
  ScratchLayout::Part<std::int16_t> panel_;
  ScratchLayout::Part<std::int32_t> zeros_;
  ScratchLayout::Part<std::byte> epilogue_;
};

}  // namespace

Proposal propose_integer_gemm(const Request& request) {
  const Composite* composite = request.composite(kIntegerProduct);
  if (composite == nullptr) {
    return Declined();
  }
  if (auto unmet = first_unmet({
          {request.vectors != nullptr, Request::kNoVectors},
          {!has_empty_view(*composite, request), "a tensor is empty"},
      })) {
    return *unmet;
  }
  return proposed<IntegerProductRoutine>(*composite, request);
}

}  // namespace tape::cpu
