// Attention with an online softmax. A task takes a block of rows through the keys that it sees, a run at a
// time, so it holds only one block of scores. Runs start at fixed slots, which gives a query the same bits
// alone as among others, at any capacity.
#include <cmath>

#include "ops/cpu/routines/attention_rows.h"
#include "ops/cpu/routines/product_blocks.h"

namespace tape::cpu {
namespace {

class AttentionRoutine final : public Routine {
 public:
  AttentionRoutine(const AttentionRows& rows, const Composite& composite, const Request& request)
      : own_(rows),
        result_(request, composite.outputs[0]),
        logsumexp_(composite.outputs.size() == 2
                       ? std::optional(StridedOperand(request, composite.outputs[1]))
                       : std::nullopt),
        block_rows_(divide_rounding_up(rows.rows(), divide_rounding_up(rows.rows(), kMostRows))),
        queries_(layout_.add<float>(block_rows_ * rows.queries.shape[3])),
        sums_(layout_.add<float>(block_rows_ * rows.values.shape[3])),
        scores_(layout_.add<float>(block_rows_ * kPanelPitch)),
        bias_(layout_.add<float>(kDepthRun)) {}

  Bytes workspace(int threads) const override { return layout_.bytes() * threads; }

  void run(const RunContext& context) const override {
    const Index blocks = divide_rounding_up(own_.rows(), block_rows_);
    // Under a causal mask the last blocks take longest, so they go first.
    context.run_tasks(own_.heads() * blocks, [&](Index task, int thread) {
      run_block(context, own_.block(task / blocks, blocks - 1 - task % blocks, block_rows_),
                context.scratch + layout_.bytes() * thread);
    });
  }

 private:
  static constexpr Index kMostRows = 96;

  void run_block(const RunContext& context, const AttentionRows::Block& block, std::byte* scratch) const {
    const Index key_size = own_.keys.shape[3];
    const Index size = own_.values.shape[3];
    float* const sums = sums_.in(scratch);
    float* const scores = scores_.in(scratch);
    std::array<RunningSoftmax, kMostRows> softmax;
    own_.load(context, block, own_.queries, queries_.in(scratch));
    std::fill_n(sums, block.count * size, 0.0F);
    const auto [begin, end] = own_.seen_by(context, block);
    for (Index first = begin - begin % kDepthRun; first < end && !context.cancelled; first += kDepthRun) {
      const AttentionRows::Keys held{first, std::min(first + kDepthRun, end)};
      own_.loops.multiply({scores, kPanelPitch, queries_.in(scratch), key_size,
                           AttentionRows::slots_of(context, block, own_.keys, first, true), block.count,
                           held.end - first, key_size});
      for (Index row = 0; row < block.count; ++row) {
        float* const shares = scores + row * kPanelPitch;
        const float factor =
            own_.exponentiate(context, block, row, shares, held, bias_.in(scratch), softmax[row]);
        own_.loops.scale(sums + row * size, factor == 1 ? 0 : size, factor);
        own_.drop(context, block, row, shares, held);
      }
      own_.loops.multiply({sums, size, scores, kPanelPitch,
                           AttentionRows::slots_of(context, block, own_.values, first, false), block.count,
                           size, held.end - first, true});
    }
    for (Index row = 0; row < block.count; ++row) {
      own_.loops.scale(sums + row * size, size, 1 / softmax[row].total);
      if (logsumexp_) {
        *reinterpret_cast<float*>(
            logsumexp_->at(context, block.batch, own_.head_of(block, row), own_.query_of(block, row))) =
            softmax[row].top + std::log(softmax[row].total);
      }
    }
    own_.store(context, block, result_, sums);
  }

  AttentionRows own_;
  StridedOperand result_;
  std::optional<StridedOperand> logsumexp_;
  Index block_rows_;
  ScratchLayout layout_;
  ScratchLayout::Part<float> queries_;
  ScratchLayout::Part<float> sums_;
  ScratchLayout::Part<float> scores_;
  ScratchLayout::Part<float> bias_;
};

}  // namespace

Proposal propose_tiled_attention(const Request& request) {
  const auto rows = AttentionRows::of(request, kAttention);
  return rows ? proposed<AttentionRoutine>(*rows, *request.composite(kAttention), request) : rows.declined();
}

}  // namespace tape::cpu
