#include "ops/definitions/composites/layers/convolution.h"

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

/// All three kinds visit the same triples of an output channel's pixel, a tap of its filter, and an input
/// pixel.
void convolve(const CompositeCall& call) {
  const Node& node = call.node;
  const Dense<Cell>& output = call.results[0];
  const ConvolutionSettings settings = ConvolutionSettings::of(node.attributes);
  const ConvolutionRoles roles = ConvolutionRoles::of(node.name);
  const CellInputs tensors = {call.inputs[0], call.inputs[1], {output.shape, output.cells}};
  const Dense<const Cell>& images = tensors[roles.images];
  const Dense<const Cell>& weights = tensors[roles.weights];
  const Dense<const Cell>& result = tensors[roles.result];
  const std::int64_t channels = weights.shape[3];
  const auto writable = [&](const Cell* cell) { return output.cells + (cell - output.cells); };
  for (std::int64_t index = 0, count = count_of(result.shape); index < count; ++index) {
    const Shape at = position_of(index, result.shape);
    const std::int64_t group = at[3] / (weights.shape[0] / settings.groups);
    for (std::int64_t tap = 0; tap < weights.shape[1] * weights.shape[2]; ++tap) {
      const std::int64_t row =
          at[1] * settings.strides[0] - settings.paddings[0] + tap / weights.shape[2] * settings.dilations[0];
      const std::int64_t column =
          at[2] * settings.strides[1] - settings.paddings[1] + tap % weights.shape[2] * settings.dilations[1];
      if (row < 0 || row >= images.shape[1] || column < 0 || column >= images.shape[2]) {
        continue;
      }
      const Cell* pixel = row_at(images, at[0], row, column) + group * channels;
      const Cell* filter = row_at(weights, at[3], 0, tap);
      const auto own = std::bit_cast<double>(result.cells[index]);
      if (node.name == kConvolution) {
        output.cells[index] = std::bit_cast<Cell>(own + dot_cells(pixel, filter, channels));
      } else if (node.name == kConvolutionInputGradient) {
        add_scaled(writable(pixel), own, filter, channels);
      } else {
        add_scaled(writable(filter), own, pixel, channels);
      }
    }
  }
}

}  // namespace

std::vector<CompositeReference> convolution_references() {
  return {{kConvolution, convolve},
          {kConvolutionInputGradient, convolve},
          {kConvolutionWeightGradient, convolve}};
}

}  // namespace tape::compiler
