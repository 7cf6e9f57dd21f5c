// Attention's gradient, in five products for each block of rows. A block holds its scores for all the keys
// that it sees, so memory is linear in the length, and the softmax is computed afresh: a stored logsumexp
// loses the count of keys when a mask's large bias swamps it.
//
// A task owns the sums for one key head's keys and values, which it keeps transposed. With few heads, each
// head's blocks are dealt among some slices whose sums are then added in order. The shapes alone decide that.
#include "ops/cpu/routines/attention_rows.h"

namespace tape::cpu {
namespace {

class AttentionGradientRoutine final : public Routine {
 public:
  AttentionGradientRoutine(const AttentionRows& rows, const Composite& composite, const Request& request)
      : own_(rows),
        incoming_(request, composite.inputs.back()),
        of_queries_(request, composite.outputs[0]),
        of_keys_(request, composite.outputs[1]),
        of_values_(request, composite.outputs[2]),
        transpose_(request.math.load(DType::F32)),
        store_(request.math.store(of_keys_.type)),
        key_size_(rows.keys.shape[3]),
        size_(rows.values.shape[3]),
        pitch_(round_up(rows.slots(), 32) + 16),
        blocks_(divide_rounding_up(rows.rows(), kRows)),
        block_rows_(divide_rounding_up(rows.rows(), blocks_)),
        slices_(std::min(divide_rounding_up(kLeastTasks, rows.heads()), blocks_)),
        shares_(layout_.add<float>(block_rows_ * pitch_)),
        of_shares_(layout_.add<float>(block_rows_ * pitch_)),
        bias_(layout_.add<float>(pitch_)),
        queries_(layout_.add<float>(block_rows_ * key_size_)),
        gradients_(layout_.add<float>(block_rows_ * size_)),
        transposed_(layout_.add<float>(block_rows_ * std::max(key_size_, size_))) {}

  Bytes workspace(int threads) const override { return together(threads) * slices_ * task_bytes(); }

  void run(const RunContext& context) const override {
    const Index heads = together(context.pool.threads());
    if (slices_ == 1) {
      std::atomic<Index> next = 0;
      return context.run_tasks(heads, [&](Index room, int /*thread*/) {
        for (Index head = next++; head < own_.heads() && !context.cancelled; head = next++) {
          run_slice(context, head, 0, context.scratch + room * task_bytes());
          write_head(context, head, context.scratch + room * task_bytes());
        }
      });
    }
    context.run_tasks(heads * slices_, [&](Index task, int /*thread*/) {
      run_slice(context, task / slices_, task % slices_, context.scratch + task * task_bytes());
    });
    context.run_tasks(heads, [&](Index head, int /*thread*/) {
      write_head(context, head, context.scratch + head * slices_ * task_bytes());
    });
  }

 private:
  static constexpr Index kRows = 72;
  static constexpr Index kLeastTasks = 4;

  /// How many heads have room at once.
  Index together(int threads) const {
    return slices_ > 1 ? own_.heads() : std::min<Index>(threads, own_.heads());
  }
  Index sums_count() const { return (key_size_ + size_) * pitch_; }
  Bytes task_bytes() const { return layout_.bytes() + aligned_size(sums_count() * Bytes{sizeof(float)}); }
  float* sums_in(std::byte* scratch) const { return reinterpret_cast<float*>(scratch + layout_.bytes()); }

  void run_slice(const RunContext& context, Index head, Index slice, std::byte* scratch) const {
    std::fill_n(sums_in(scratch), sums_count(), 0.0F);
    for (Index number = slice; number < blocks_ && !context.cancelled; number += slices_) {
      run_block(context, own_.block(head, number, block_rows_), scratch);
    }
  }

  void run_block(const RunContext& context, const AttentionRows::Block& block, std::byte* scratch) const {
    const AttentionRows::Keys held = own_.seen_by(context, block);
    const Index count = held.end - held.begin;
    float* const queries = queries_.in(scratch);
    float* const gradients = gradients_.in(scratch);
    float* const shares = shares_.in(scratch);
    float* const of_shares = of_shares_.in(scratch);
    if (count <= 0) {
      std::fill_n(queries, block.count * key_size_, 0.0F);
      return own_.store(context, block, of_queries_, queries);
    }
    const auto slots = [&](const StridedOperand& cache, bool transposed) {
      return AttentionRows::slots_of(context, block, cache, held.begin, transposed);
    };
    own_.load(context, block, own_.queries, queries);
    own_.load(context, block, incoming_, gradients);
    own_.loops.multiply(
        {shares, pitch_, queries, key_size_, slots(own_.keys, true), block.count, count, key_size_});
    own_.loops.multiply(
        {of_shares, pitch_, gradients, size_, slots(own_.values, true), block.count, count, size_});
    for (Index row = 0; row < block.count; ++row) {
      RunningSoftmax softmax;
      own_.exponentiate(context, block, row, shares + row * pitch_, held, bias_.in(scratch), softmax);
      own_.drop(context, block, row, of_shares + row * pitch_, held);
      own_.loops.softmax_gradient(shares + row * pitch_, of_shares + row * pitch_, count, softmax.total,
                                  static_cast<float>(own_.settings.scale));
      own_.drop(context, block, row, shares + row * pitch_, held);
    }
    const auto add_products = [&](Index first_line, const float* rows, Index size, const float* weights) {
      transpose_(transposed_.in(scratch), rows, {block.count, size, size, 1});
      own_.loops.multiply({sums_in(scratch) + first_line * pitch_ + held.begin,
                           pitch_,
                           transposed_.in(scratch),
                           block.count,
                           {weights, DType::F32, pitch_, 1},
                           size,
                           count,
                           block.count,
                           true});
    };
    add_products(0, queries, key_size_, of_shares);
    add_products(key_size_, gradients, size_, shares);
    own_.loops.multiply(
        {queries, key_size_, of_shares, pitch_, slots(own_.keys, false), block.count, key_size_, count});
    own_.store(context, block, of_queries_, queries);
  }

  void write_head(const RunContext& context, Index head, std::byte* scratch) const {
    float* const sums = sums_in(scratch);
    for (Index slice = 1; slice < slices_; ++slice) {
      std::transform(sums, sums + sums_count(), sums_in(scratch + slice * task_bytes()), sums, std::plus());
    }
    const AttentionRows::Block place = own_.block(head, 0, 0);
    const auto write = [&](const StridedOperand& to, const float* from) {
      store_(to.at(context, place.batch, 0, place.key_head), from,
             {own_.slots(), to.strides[1], to.shape[3], 1, pitch_});
    };
    write(of_keys_, sums);
    write(of_values_, sums + key_size_ * pitch_);
  }

  AttentionRows own_;
  StridedOperand incoming_;
  StridedOperand of_queries_;
  StridedOperand of_keys_;
  StridedOperand of_values_;
  TileMath::Move transpose_;
  TileMath::Move store_;
  Index key_size_;
  Index size_;
  Index pitch_;
  Index blocks_;
  Index block_rows_;
  Index slices_;
  ScratchLayout layout_;
  ScratchLayout::Part<float> shares_;
  ScratchLayout::Part<float> of_shares_;
  ScratchLayout::Part<float> bias_;
  ScratchLayout::Part<float> queries_;
  ScratchLayout::Part<float> gradients_;
  ScratchLayout::Part<float> transposed_;
};

}  // namespace

Proposal propose_attention_gradient(const Request& request) {
  const auto rows = AttentionRows::of(request, kAttentionGradient);
  return rows ? proposed<AttentionGradientRoutine>(*rows, *request.composite(kAttentionGradient), request)
              : rows.declined();
}

}  // namespace tape::cpu
