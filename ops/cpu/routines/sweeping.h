// What the routines of convolution and pooling share.
#pragma once

#include "ops/cpu/result_writer.h"
#include "ops/cpu/routines/strided_operand.h"

namespace tape::cpu {

/// Images as dense f32, with each channel `repeats` times. Any others are copied into the workspace, once in
/// each run.
class WideInput {
 public:
  WideInput(const Request& request, const View& view, ScratchLayout& layout, Index repeats = 1)
      : input_(request, view),
        repeats_(repeats),
        is_ready_(repeats == 1 && input_.type == DType::F32 && is_dense(view, request.block.symbols)),
        copy_(layout.add<float>(is_ready_ ? 0 : count_of(input_.shape) * repeats)) {}

  const float* read(const RunContext& context) const {
    if (is_ready_) {
      return input_.start.in<float>(context);
    }
    const Shape& shape = input_.shape;
    float* const copy = copy_.in(context.scratch);
    const Index length = shape[2] * shape[3];
    context.run_ranges(shape[0] * shape[1], length * repeats_, [&](Index row) {
      float* const line = copy + row * length * repeats_;
      input_.load(line, input_.at(context, row / shape[1], row % shape[1]),
                  {shape[3], input_.strides[3], shape[2], input_.strides[2]});
      for (Index at = repeats_ > 1 ? length : 0; at-- > 0;) {
        std::fill_n(line + at * repeats_, repeats_, float{line[at]});
      }
    });
    return copy;
  }

 private:
  StridedOperand input_;
  Index repeats_;
  bool is_ready_;
  ScratchLayout::Part<float> copy_;
};

/// Writes `width` channels, from `channel` on, for each of the steps.
inline void write_steps(const ResultWriter& writer, const RunContext& context, std::byte* scratch,
                        const float* values, const SweepSteps& steps, Index channel, Index width,
                        Index channels) {
  const Sweep& sweep = steps.sweep;
  if (sweep.y.steps == sweep.y.extent && sweep.x.steps == sweep.x.extent) {
    writer.write(context, scratch, values, {steps.first * channels + channel, width, steps.count, channels});
    return;
  }
  steps.for_each_line([&](Index done, Index image, Index y, Index x, Index count) {
    const Index row = image * sweep.y.extent + sweep.y.first + y * sweep.y.spacing;
    const Index pixel = row * sweep.x.extent + sweep.x.first + x * sweep.x.spacing;
    writer.write(context, scratch, values + done * width,
                 {pixel * channels + channel, width, count, sweep.x.spacing * channels});
  });
}

/// How many steps make a task, where each channel has a window of its own.
inline Index window_steps_in_a_task(Index channels) { return divide_rounding_up(1 << 13, channels); }

/// Calls work(steps, thread) for all steps of the sweeps.
template <typename Work>
void run_windows(const RunContext& context, std::span<const Sweep> sweeps, Index batch, Index channels,
                 const Work& work) {
  const Index each = window_steps_in_a_task(channels);
  for (const Sweep& sweep : sweeps) {
    const Index steps = batch * sweep.steps();
    context.run_tasks(divide_rounding_up(steps, each), [&](Index task, int thread) {
      work(SweepSteps{sweep, task * each, std::min(each, steps - task * each)}, thread);
    });
  }
}

}  // namespace tape::cpu
