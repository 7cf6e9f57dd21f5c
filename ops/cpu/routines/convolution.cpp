// Convolution and its input gradient, channels last. Both sweep a source with weights that are first put in
// the order in which the loops read them: ahead of time if they are constant, and otherwise in each run.
//
// Implicit GEMM gathers a block's patches into a panel, one run of the depth at a time, so no tensor of
// patches exists. A depthwise convolution has no sum over channels, and reduces each window directly.
#include "ops/cpu/routines/convolution_shape.h"
#include "ops/cpu/routines/product_blocks.h"

namespace tape::cpu {
namespace {

class SweepRoutine : public Routine {
 public:
  Bytes workspace(int threads) const final { return shared_.bytes() + own_.bytes() * threads; }
  const WeightPacking* packing() const final { return packing_ ? &*packing_ : nullptr; }
  bool fuses_epilogue() const final { return writer_.fuses_epilogue(); }

  void run(const RunContext& context) const final {
    float* const spare = spare_.in(context.scratch);
    context.run_tasks(context.packed == nullptr ? packing_tasks_ : 0,
                      [&](Index task, int /*thread*/) { pack(spare, weights_.at(context), task); });
    sweep(context, source_.read(context),
          context.packed == nullptr ? spare : reinterpret_cast<const float*>(context.packed));
  }

 protected:
  SweepRoutine(const ConvolutionShape& shape, const Request& request, Index repeats = 1)
      : loops_(*request.vectors),
        shape_(shape),
        is_gradient_(shape.composite->name == kConvolutionInputGradient),
        sweeps_(is_gradient_ ? shape.forward.transposed() : std::vector{shape.forward}),
        weights_(request, shape.composite->inputs[1]),
        writer_(request, shape.composite->outputs[0]),
        epilogue_(own_.add<std::byte>(writer_.scratch_bytes())),
        source_(request, shape.composite->inputs[0], shared_, repeats) {}

  /// `layout` names the packed weights, which are `count` floats that so many calls of pack() write.
  void plan_packing(const Request& request, const std::string& layout, Index count, Index tasks) {
    spare_ = shared_.add<float>(count);
    packing_tasks_ = tasks;
    if (request.block.buffers[weights_.start.buffer].storage == BufferClass::Constant) {
      packing_ = {weights_.start.buffer,
                  fmt::format("cpu {} of {} by {} at {}", layout, to_string(weights_.shape),
                              to_string(weights_.strides), weights_.start.offset),
                  count * Bytes{sizeof(float)}, [this](Placement copy, Placement weight) {
                    for (Index task = 0; task < packing_tasks_; ++task) {
                      pack(reinterpret_cast<float*>(address_of(copy)),
                           address_of(weight) + weights_.start.offset, task);
                    }
                  }};
    }
  }

  std::byte* scratch_of(const RunContext& context, int thread) const {
    return context.scratch + shared_.bytes() + own_.bytes() * thread;
  }

  virtual void pack(float* to, const std::byte* weights, Index task) const = 0;
  virtual void sweep(const RunContext& context, const float* source, const float* weights) const = 0;

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  const VectorLoops& loops_;
  ConvolutionShape shape_;
  bool is_gradient_;
  std::vector<Sweep> sweeps_;
  /// They may be strided (see weight_copies.h).
  StridedOperand weights_;
  ResultWriter writer_;
  /// Each thread's scratch.
  ScratchLayout own_;
  ScratchLayout::Part<std::byte> epilogue_;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  ScratchLayout shared_;
  WideInput source_;
  ScratchLayout::Part<float> spare_;
  Index packing_tasks_ = 0;
  std::optional<WeightPacking> packing_;
};

/// The packed weights are, for each sweep and group, the strips of a matrix [taps * reads, writes].
class ImplicitGemmRoutine final : public SweepRoutine {
 public:
  ImplicitGemmRoutine(const ConvolutionShape& shape, const Request& request)
      : SweepRoutine(shape, request),
        reads_(is_gradient_ ? shape.outputs : shape.inputs),
        writes_(is_gradient_ ? shape.inputs : shape.outputs),
        strips_(divide_rounding_up(writes_, loops_.strip)) {
    Index sums = 0;
    std::string layout =
        fmt::format("strips of {} in {} groups, {}", loops_.strip, shape.groups, shape.composite->name);
    for (const Sweep& each : sweeps_) {
      const Index depth = each.taps() * reads_;
      blocks_.emplace_back(ProductBlocks::Shape{shape.groups, shape.batch * each.steps(), writes_, depth},
                           loops_.strip, request.threads);
      sums = std::max(sums, blocks_.back().most_sums());
      starts_.push_back(starts_.back() + shape.groups * strips_ * loops_.strip * depth);
      layout += fmt::format(" {}:{}:{},{}:{}:{}", each.y.first_tap, each.y.tap_spacing, each.y.taps,
                            each.x.first_tap, each.x.tap_spacing, each.x.taps);
    }
    sums_ = own_.add<float>(sums);
    panel_ = own_.add<float>(kMostBlockRows * kPanelPitch);
    if (starts_.back() > 0) {
      plan_packing(request, layout, starts_.back(), shape.groups * strips_);
    }
  }

 private:
  /// Where a strip of a sweep's matrix for a group starts.
  Index start_of(std::size_t number, Index group, Index column) const {
    return starts_[number] + (group * strips_ * loops_.strip + column) * sweeps_[number].taps() * reads_;
  }

  void pack(float* to, const std::byte* weights, Index task) const override {
    const Index group = task / strips_;
    const Index column = task % strips_ * loops_.strip;
    const Index columns = std::min(loops_.strip, writes_ - column);
    const Index across_outputs = weights_.strides[0];
    const Index across_inputs = weights_.strides[3];
    RightOperand matrix{nullptr, weights_.type, is_gradient_ ? across_outputs : across_inputs,
                        is_gradient_ ? across_inputs : across_outputs};
    for (std::size_t number = 0; number < sweeps_.size(); ++number) {
      const auto& [y, x] = sweeps_[number];
      for (Index tap = 0; tap < y.taps * x.taps; ++tap) {
        const Index first =
            weights_.offset(group * shape_.outputs, y.element(tap / x.taps), x.element(tap % x.taps));
        matrix.data = weights + (first + column * matrix.column_stride) * weights_.width;
        loops_.pack(to + start_of(number, group, column) + tap * reads_ * loops_.strip, 0, matrix, reads_,
                    columns);
      }
    }
  }

  void sweep(const RunContext& context, const float* source, const float* weights) const override {
    for (std::size_t number = 0; number < sweeps_.size(); ++number) {
      context.run_tasks(blocks_[number].count(), [&](Index task, int thread) {
        // The groups take turns, since they share the pixels' cache lines.
        const Index each = blocks_[number].count() / shape_.groups;
        const ProductBlocks::Block block =
            blocks_[number][task % shape_.groups * each + task / shape_.groups];
        run_block(context, scratch_of(context, thread), {sweeps_[number], block.row, block.rows}, block,
                  {source + block.matrix * reads_, shape_.groups * reads_, reads_},
                  weights + start_of(number, block.matrix, block.column));
      });
    }
  }

  void run_block(const RunContext& context, std::byte* scratch, const SweepSteps& steps,
                 const ProductBlocks::Block& block, const Pixels& source, const float* strips) const {
    const Index depth = steps.sweep.taps() * reads_;
    Product product{
        sums_.in(scratch), block.columns, panel_.in(scratch), kPanelPitch, {}, block.rows, block.columns, 0};
    std::fill_n(product.sums, depth == 0 ? block.rows * block.columns : 0, 0.0F);
    for (Index step = 0; step < depth && !context.cancelled; step += kDepthRun, product.adds = true) {
      product.depth = std::min(kDepthRun, depth - step);
      if (steps.sweep.is_identity()) {
        product.left = source.data + block.row * source.pitch + step;
        product.left_pitch = source.pitch;
      } else {
        product.left_pitch = product.depth == kDepthRun ? kPanelPitch : round_up(product.depth, 8);
        loops_.gather_patches(panel_.in(scratch), product.left_pitch, steps, source, step, product.depth);
      }
      product.right = {.data = strips + step * loops_.strip, .packed_depth = depth};
      loops_.multiply(product);
    }
    write_steps(writer_, context, epilogue_.in(scratch), product.sums, steps,
                block.matrix * writes_ + block.column, block.columns, shape_.groups * writes_);
  }

  /// In each group: the channels of the source, and of what is written.
  Index reads_;
  Index writes_;
  Index strips_;
  /// By sweep.
  std::vector<ProductBlocks> blocks_;
  std::vector<Index> starts_ = {0};
  ScratchLayout::Part<float> sums_;
  ScratchLayout::Part<float> panel_;
};

/// The packed weights are [window's elements, channels]. A channel with several filters is repeated for each.
class DepthwiseRoutine final : public SweepRoutine {
 public:
  DepthwiseRoutine(const ConvolutionShape& shape, const Request& request)
      : SweepRoutine(shape, request, shape.outputs),
        channels_(shape.groups * shape.outputs),
        sums_(own_.add<float>(window_steps_in_a_task(channels_) * channels_ + kSpareSums)) {
    plan_packing(request, "taps", shape.forward.taps() * channels_, 1);
  }

 private:
  void pack(float* to, const std::byte* weights, Index /*task*/) const override {
    const Index width = weights_.shape[2];
    for (Index row = 0; row < weights_.shape[1]; ++row) {
      weights_.load(to + row * width * channels_, weights + weights_.offset(0, row) * weights_.width,
                    {channels_, weights_.strides[0], width, weights_.strides[2]});
    }
  }

  void sweep(const RunContext& context, const float* source, const float* weights) const override {
    const Index channels = channels_;
    run_windows(context, sweeps_, shape_.batch, channels, [&](const SweepSteps& steps, int thread) {
      std::byte* const scratch = scratch_of(context, thread);
      loops_.reduce_windows(
          {WindowKind::Weighted, steps, {source, channels, channels}, sums_.in(scratch), weights});
      write_steps(writer_, context, epilogue_.in(scratch), sums_.in(scratch), steps, 0, channels, channels);
    });
  }

  Index channels_;
  ScratchLayout::Part<float> sums_;
};

}  // namespace

Proposal propose_depthwise(const Request& request) {
  const auto shape = ConvolutionShape::of(request, {kConvolution, kConvolutionInputGradient});
  // Fewer filters than this for each channel would leave most lanes of a product idle.
  constexpr Index kFiltersOfAProduct = 8;
  const bool has_few_filters = shape && shape->composite->name == kConvolution && shape->inputs == 1 &&
                               shape->outputs < kFiltersOfAProduct;
  return has_few_filters || (shape && shape->is_depthwise()) ? proposed<DepthwiseRoutine>(*shape, request)
                                                             : Declined();
}

Proposal propose_implicit_gemm(const Request& request) {
  const auto shape = ConvolutionShape::of(request, {kConvolution, kConvolutionInputGradient});
  return shape ? proposed<ImplicitGemmRoutine>(*shape, request) : shape.declined();
}

}  // namespace tape::cpu
