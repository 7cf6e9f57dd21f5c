// Matmuls of f32, f16 and bf16 on the vector loops. Each task is one block of the product, over the whole
// depth. The left is read in place if it is f32 in rows, and otherwise through a panel.
#include "ops/cpu/result_writer.h"
#include "ops/cpu/routines/product_blocks.h"
#include "ops/cpu/routines/strided_operand.h"

namespace tape::cpu {
namespace {

/// Up to this many rows, a weight that was packed ahead saved a tenth to a quarter of the time on an EPYC.
constexpr Index kMostRowsForPackedWeights = 32;
/// A few rows take long runs of the right operand, which memory delivers faster.
constexpr Index kLongRun = 16 * kDepthRun;

class MatmulRoutine final : public Routine {
 public:
  MatmulRoutine(const Matmul& matmul, const Request& request, bool packs)
      : loops_(*request.vectors),
        left_(request, matmul.left),
        right_(request, matmul.right),
        product_(request, matmul.product),
        writer_(request, matmul.product),
        depth_(left_.shape[2]),
        run_(product_.shape[1] <= kFewRows ? kLongRun : kDepthRun),
        blocks_({product_.shape[0], product_.shape[1], product_.shape[2], depth_}, loops_.strip,
                request.threads, run_ == kLongRun ? kLongRun : kMostBlockColumns),
        sums_(layout_.add<float>(blocks_.most_sums())),
        panel_(layout_.add<float>(blocks_.most_rows() * panel_pitch())),
        epilogue_(layout_.add<std::byte>(writer_.scratch_bytes())) {
    if (packs) {
      packing_ = {right_.start.buffer,
                  fmt::format("cpu strips of {} of {} at {} by {}", loops_.strip, to_string(right_.shape),
                              right_.start.offset, to_string(right_.strides)),
                  round_up(right_.shape[2], loops_.strip) * depth_ * Bytes{sizeof(float)},
                  [this](Placement copy, Placement weight) {
                    loops_.pack(reinterpret_cast<float*>(address_of(copy)), depth_,
                                right_at(address_of(weight) + right_.start.offset), depth_, right_.shape[2]);
                  }};
    }
  }

  Bytes workspace(int threads) const override { return layout_.bytes() * threads; }
  const WeightPacking* packing() const override { return packing_ ? &*packing_ : nullptr; }
  bool fuses_epilogue() const override { return writer_.fuses_epilogue(); }

  void run(const RunContext& context) const override {
    context.run_tasks(blocks_.count(), [&](Index task, int thread) {
      run_block(context, blocks_[task], context.scratch + thread * layout_.bytes());
    });
  }

 private:
  Index panel_pitch() const { return std::min(run_, depth_) + kPanelPitch - kDepthRun; }
  RightOperand right_at(const void* start) const {
    return {start, right_.type, right_.strides[1], right_.strides[2]};
  }

  void run_block(const RunContext& context, const ProductBlocks::Block& block, std::byte* scratch) const {
    const auto [batch, row, rows, column, columns] = block;
    Product product{sums_.in(scratch), columns, panel_.in(scratch), panel_pitch(), {}, rows, columns, 0};
    std::fill_n(product.sums, depth_ == 0 ? rows * columns : 0, 0.0F);
    for (Index step = 0; step < depth_ && !context.cancelled; step += run_, product.adds = true) {
      product.depth = std::min(run_, depth_ - step);
      const std::byte* left = left_.at(context, batch, row, step);
      if (left_.type == DType::F32 && left_.strides[2] == 1) {
        product.left = reinterpret_cast<const float*>(left);
        product.left_pitch = left_.strides[1];
      } else {
        left_.load(panel_.in(scratch), left,
                   {product.depth, left_.strides[2], rows, left_.strides[1], panel_pitch()});
      }
      product.right = context.packed == nullptr
                          ? right_at(right_.at(context, batch, step, column))
                          : RightOperand{.data = reinterpret_cast<const float*>(context.packed) +
                                                 column * depth_ + step * loops_.strip,
                                         .packed_depth = depth_};
      loops_.multiply(product);
    }
    writer_.write(context, epilogue_.in(scratch), product.sums,
                  {product_.offset(batch, row, column), columns, rows, product_.strides[1]},
                  product_.strides[2]);
  }

  const VectorLoops& loops_;
  StridedOperand left_;
  StridedOperand right_;
  StridedOperand product_;
  ResultWriter writer_;
  Index depth_;
  Index run_;
  ProductBlocks blocks_;
  ScratchLayout layout_;
  ScratchLayout::Part<float> sums_;
  ScratchLayout::Part<float> panel_;
  ScratchLayout::Part<std::byte> epilogue_;
  std::optional<WeightPacking> packing_;
};

/// A few rows times a deep, narrow matrix that lies in rows. Threads that shared its columns would each fetch
/// much of the others' part of every row. So a task is one run of the depth, and the runs' sums are then
/// added in order, which gives the same bits.
class SplitDepthRoutine final : public Routine {
 public:
  SplitDepthRoutine(const Matmul& matmul, const Request& request)
      : loops_(*request.vectors),
        left_(request, matmul.left),
        right_(request, matmul.right),
        product_(request, matmul.product),
        writer_(request, matmul.product),
        runs_(divide_rounding_up(left_.shape[2], kDepthRun)),
        count_(count_of(product_.shape)),
        sums_(layout_.add<float>(runs_ * count_ + kSpareSums)),
        epilogue_(layout_.add<std::byte>(writer_.scratch_bytes())) {}

  Bytes workspace(int /*threads*/) const override { return layout_.bytes(); }
  bool fuses_epilogue() const override { return writer_.fuses_epilogue(); }

  void run(const RunContext& context) const override {
    const Index rows = product_.shape[1];
    const Index columns = product_.shape[2];
    float* const sums = sums_.in(context.scratch);
    context.run_tasks(runs_, [&](Index number, int /*thread*/) {
      const Index step = number * kDepthRun;
      const Index depth = std::min(kDepthRun, left_.shape[2] - step);
      std::array<float, kFewRows * kDepthRun> panel;
      left_.load(panel.data(), left_.at(context, 0, 0, step),
                 {depth, left_.strides[2], rows, left_.strides[1], kDepthRun});
      const RightOperand right{right_.at(context, 0, step), right_.type, right_.strides[1], 1};
      loops_.multiply(
          {sums + number * count_, columns, panel.data(), kDepthRun, right, rows, columns, depth});
    });
    for (Index number = 1; number < runs_; ++number) {
      std::transform(sums, sums + count_, sums + number * count_, sums, std::plus());
    }
    writer_.write(context, epilogue_.in(context.scratch), sums, {0, columns, rows, product_.strides[1]},
                  product_.strides[2]);
  }

 private:
  const VectorLoops& loops_;
  StridedOperand left_;
  StridedOperand right_;
  StridedOperand product_;
  ResultWriter writer_;
  Index runs_;
  Index count_;
  ScratchLayout layout_;
  ScratchLayout::Part<float> sums_;
  ScratchLayout::Part<std::byte> epilogue_;
};

}  // namespace

Proposal propose_split_gemm(const Request& request) {
  constexpr Bytes kPage = 4096;
  const auto* matmul = std::get_if<Matmul>(&request.operation);
  if (matmul == nullptr || request.lacks_vectors(matmul->right) ||
      request.shape_of(matmul->product)[1] > kFewRows) {
    return Declined();
  }
  const StridedOperand right(request, matmul->right);
  if (auto unmet = first_unmet({
          {right.strides[2] == 1, "the right operand lies in columns"},
          {right.shape[0] == 1 && count_of(request.shape_of(matmul->product)) > 0, "it is not one product"},
          {right.shape[2] * right.width < kPage * request.threads,
           "each thread's part of a row fills a page"},
          {right.shape[1] >= 2 * kDepthRun * request.threads, "there are too few runs to share out"},
      })) {
    return *unmet;
  }
  return proposed<SplitDepthRoutine>(*matmul, request);
}

Proposal propose_packed_gemm(const Request& request) {
  const auto* matmul = std::get_if<Matmul>(&request.operation);
  if (matmul == nullptr || request.block.buffers[matmul->right.buffer].storage != BufferClass::Constant ||
      request.lacks_vectors(matmul->right)) {
    return Declined();
  }
  const Shape shape = request.shape_of(matmul->product);
  if (auto unmet = first_unmet({
          {request.type_of(matmul->right) == DType::F32,
           "a packed copy of narrow floats would be twice their size"},
          {shape[0] == 1, "the weight is a batch of matrices"},
          {shape[1] > kFewRows, "so few rows read the weight as it lies"},
          {shape[1] <= kMostRowsForPackedWeights, "so many rows share the cost of packing on each run"},
          {shape[2] >= 32 && count_of(request.shape_of(matmul->right)) > 0,
           "the weight is too small to pack"},
      })) {
    return *unmet;
  }
  return proposed<MatmulRoutine>(*matmul, request, true);
}

Proposal propose_gemm(const Request& request) {
  const auto* matmul = std::get_if<Matmul>(&request.operation);
  if (matmul == nullptr) {
    return Declined();
  }
  if (auto unmet = request.lacks_vectors(matmul->right)) {
    return *unmet;
  }
  return proposed<MatmulRoutine>(*matmul, request, false);
}

}  // namespace tape::cpu
