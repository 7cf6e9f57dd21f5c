#include "ops/definitions/composites/layers/quantized.h"

#include <algorithm>

#include "base/quantised/packing.h"
#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

/// By the host's decoder, which shares nothing with the tape's scalar code.
std::vector<Cell> decoded_cells(const Dense<const Cell>& words, WeightEncoding encoding) {
  encoding.transposed = false;
  HostTensor packed(DType::U32, words.shape);
  std::transform(words.cells, words.cells + packed.count(),
                 reinterpret_cast<std::uint32_t*>(packed.mutable_bytes().data()),
                 [](Cell word) { return static_cast<std::uint32_t>(word); });
  const HostTensor matrix = dequantize(packed, encoding);
  const std::span values(reinterpret_cast<const float*>(matrix.bytes().data()), matrix.count());
  std::vector<Cell> cells(values.size());
  std::ranges::transform(values, cells.begin(), [](double value) { return std::bit_cast<Cell>(value); });
  return cells;
}

void decode_matrix(const CompositeCall& call) {
  std::ranges::copy(decoded_cells(call.inputs[0], QuantizedSettings::of(call.node.attributes).encoding),
                    call.results[0].cells);
}

void multiply_decoded(const CompositeCall& call) {
  auto [encoding, backward] = QuantizedSettings::of(call.node.attributes);
  encoding.reordered = false;
  const std::vector<Cell> matrix = decoded_cells(call.inputs[1], encoding);
  const Dense<const Cell>& x = call.inputs[0];
  const Dense<Cell>& y = call.results[0];
  for (std::int64_t sample = 0; sample < x.shape[0]; ++sample) {
    const Cell* in = x.cells + sample * x.shape[1];
    Cell* out = y.cells + sample * y.shape[1];
    for (std::int64_t row = 0; row < encoding.rows; ++row) {
      const Cell* weights = &matrix[row * encoding.columns];
      if (backward) {
        add_scaled(out, std::bit_cast<double>(in[row]), weights, encoding.columns);
      } else {
        out[row] = std::bit_cast<Cell>(dot_cells(in, weights, encoding.columns));
      }
    }
  }
}

}  // namespace

std::vector<CompositeReference> quantized_references() {
  return {{kDequantize, decode_matrix}, {kQuantizedMatmul, multiply_decoded}};
}

}  // namespace tape::compiler
