// Pooling and its gradients, as sweeps. A gradient gathers from the windows that hold each pixel, so no two
// threads write one place.
#include "ops/definitions/composites/layers/pooling.h"

#include "ops/cpu/routines/product_blocks.h"
#include "ops/cpu/routines/sweeping.h"

namespace tape::cpu {
namespace {

class PoolingRoutine final : public Routine {
 public:
  PoolingRoutine(const Composite& composite, const Request& request)
      : loops_(*request.vectors),
        kind_(composite.name == kMaxPool           ? WindowKind::Maximum
              : composite.name == kMaxPoolGradient ? WindowKind::Chosen
                                                   : WindowKind::Sum),
        is_gradient_(is_pooling_gradient(composite.name)),
        batch_(request.shape_of(composite.inputs[0])[0]),
        channels_(request.shape_of(composite.inputs[0])[3]),
        source_(request, composite.inputs[0], shared_),
        writer_(request, composite.outputs[0]) {
    const PoolingSettings settings = PoolingSettings::of(composite);
    const auto along = [&](std::size_t number) {
      const PoolingAxis& axis = settings.axes[number];
      const auto value = [&](const Size& size) { return size.evaluate(request.block.symbols); };
      const SweepAxis sweep = SweepAxis::forward(value(axis.length), value(axis.windows), value(axis.window),
                                                 axis.stride, value(axis.padding), axis.dilation);
      counted_[number] = {-value(axis.counted_before), sweep.length + value(axis.counted_after)};
      return sweep;
    };
    forward_ = {along(0), along(1)};
    sweeps_ = is_gradient_ ? forward_.transposed() : std::vector{forward_};
    if (composite.inputs.size() + composite.outputs.size() == 3) {
      positions_ = request.dense(is_gradient_ ? composite.inputs[1] : composite.outputs[1]);
    }
    const Index steps = window_steps_in_a_task(channels_);
    shares_ = shared_.add<float>(
        composite.name == kAveragePoolGradient ? batch_ * forward_.steps() * channels_ : 0);
    results_ = own_.add<float>(steps * channels_ + kSpareSums);
    found_ = own_.add<std::int32_t>(steps * channels_);
    divisors_ = own_.add<float>(steps);
    epilogue_ = own_.add<std::byte>(writer_.scratch_bytes());
  }

  Bytes workspace(int threads) const override { return shared_.bytes() + own_.bytes() * threads; }
  bool fuses_epilogue() const override { return writer_.fuses_epilogue(); }

  void run(const RunContext& context) const override {
    const float* source = source_.read(context);
    if (is_gradient_ && kind_ == WindowKind::Sum) {
      source = shares_of(context, source);
    }
    run_windows(context, sweeps_, batch_, channels_, [&](const SweepSteps& steps, int thread) {
      std::byte* const scratch = scratch_of(context, thread);
      std::uint8_t* const positions = positions_ ? positions_->in<std::uint8_t>(context) : nullptr;
      Windows job{kind_, steps, {source, channels_, channels_}, results_.in(scratch), nullptr, positions};
      job.positions = positions_ && !is_gradient_ ? found_.in(scratch) : nullptr;
      job.divisors = kind_ == WindowKind::Sum && !is_gradient_ ? divisors_of(steps, scratch) : nullptr;
      loops_.reduce_windows(job);
      if (job.positions != nullptr) {
        std::copy_n(job.positions, steps.count * channels_, positions + steps.first * channels_);
      }
      write_steps(writer_, context, epilogue_.in(scratch), job.results, steps, 0, channels_, channels_);
    });
  }

 private:
  std::byte* scratch_of(const RunContext& context, int thread) const {
    return context.scratch + shared_.bytes() + own_.bytes() * thread;
  }

  const float* divisors_of(const SweepSteps& steps, std::byte* scratch) const {
    const auto count = [&](const SweepAxis& axis, const SweepAxis::Taps& counted, Index step) {
      const SweepAxis::Taps taps = axis.between(step, counted.begin, counted.end);
      return static_cast<float>(taps.end - taps.begin);
    };
    steps.for_each_line([&](Index done, Index /*image*/, Index y, Index x, Index length) {
      for (Index step = 0; step < length; ++step) {
        divisors_.in(scratch)[done + step] =
            count(forward_.y, counted_[0], y) * count(forward_.x, counted_[1], x + step);
      }
    });
    return divisors_.in(scratch);
  }

  /// Each window's gradient, divided as its sum was.
  const float* shares_of(const RunContext& context, const float* gradient) const {
    const auto itself = [](const SweepAxis& axis) {
      return SweepAxis::forward(axis.steps, axis.steps, 1, 1, 0, 1);
    };
    const std::array copy = {Sweep{itself(forward_.y), itself(forward_.x)}};
    float* const shares = shares_.in(context.scratch);
    run_windows(context, copy, batch_, channels_, [&](const SweepSteps& steps, int thread) {
      loops_.reduce_windows({.kind = WindowKind::Sum,
                             .steps = steps,
                             .source = {gradient, channels_, channels_},
                             .results = shares + steps.first * channels_,
                             .divisors = divisors_of(steps, scratch_of(context, thread))});
    });
    return shares;
  }

  const VectorLoops& loops_;
  WindowKind kind_;
  bool is_gradient_;
  Index batch_;
  Index channels_;
  Sweep forward_ = {};
  std::vector<Sweep> sweeps_;
  /// By axis: the positions that an average counts.
  std::array<SweepAxis::Taps, 2> counted_ = {};
  ScratchLayout shared_;
  ScratchLayout own_;
  WideInput source_;
  ResultWriter writer_;
  std::optional<DenseOperand> positions_;
  ScratchLayout::Part<float> shares_;
  ScratchLayout::Part<float> results_;
  ScratchLayout::Part<std::int32_t> found_;
  ScratchLayout::Part<float> divisors_;
  ScratchLayout::Part<std::byte> epilogue_;
};

}  // namespace

Proposal propose_pooling(const Request& request) {
  const auto* composite = std::get_if<Composite>(&request.operation);
  if (composite == nullptr || (composite->name != kMaxPool && composite->name != kAveragePool &&
                               !is_pooling_gradient(composite->name))) {
    return Declined();
  }
  if (auto unmet = request.lacks_vectors(composite->inputs[0])) {
    return *unmet;
  }
  const bool has_positions = composite->inputs.size() + composite->outputs.size() == 3;
  if (auto unmet = first_unmet({
          {!has_empty_view(*composite, request), "a tensor is empty"},
          {!has_positions || PoolingSettings::of(*composite).position_type() == DType::U8,
           "a window may have over 256 positions"},
          {composite->inputs.size() == 1 || is_dense(composite->inputs[1], request.block.symbols),
           "the positions are not dense"},
      })) {
    return *unmet;
  }
  return proposed<PoolingRoutine>(*composite, request);
}

}  // namespace tape::cpu
