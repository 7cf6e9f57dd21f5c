// Products of 8-bit integers, summed in 32 bits. Nothing saturates.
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
        panel_(layout_.add<std::uint32_t>(blocks_.most_rows() * kIntegerPanelPitch)),
        zeros_(layout_.add<std::int32_t>(blocks_.most_rows() + blocks_.most_columns())),
        epilogue_(layout_.add<std::byte>(writer_.scratch_bytes())) {}

  Bytes workspace(int threads) const override { return layout_.bytes() * threads; }
  bool fuses_epilogue() const override { return writer_.fuses_epilogue(); }

  void run(const RunContext& context) const override {
    context.run_tasks(blocks_.count(), [&](Index task, int thread) {
      run_block(context, blocks_[task], context.scratch + thread * layout_.bytes());
    });
  }

 private:
  static std::int32_t value_at(DType type, const std::byte* byte) {
    const auto bits = std::to_integer<std::int32_t>(*byte);
    return type == DType::I8 && bits >= 128 ? bits - 256 : bits;
  }

  void run_block(const RunContext& context, const ProductBlocks::Block& block, std::byte* scratch) const {
    const auto [batch, row, rows, column, columns] = block;
    std::int32_t* const zeros = zeros_.in(scratch);
    for (Index each = 0; each < rows; ++each) {
      zeros[each] = value_at(left_.type, left_zeros_.at(context, batch, row + each));
    }
    for (Index each = 0; each < columns; ++each) {
      zeros[rows + each] = value_at(right_.type, right_zeros_.at(context, batch, 0, column + each));
    }
    loops_.multiply_integers(
        {sums_.in(scratch),
         columns,
         {left_.at(context, batch, row), left_.type, left_.strides[2], left_.strides[1]},
         {right_.at(context, batch, 0, column), right_.type, right_.strides[1], right_.strides[2]},
         zeros,
         zeros + rows,
         rows,
         columns,
         left_.shape[2],
         panel_.in(scratch)});
    const Index pitch = right_.shape[2];
    writer_.write(context, epilogue_.in(scratch), sums_.in(scratch),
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
  ScratchLayout::Part<std::uint32_t> panel_;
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
