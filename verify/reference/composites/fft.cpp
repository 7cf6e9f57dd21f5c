#include "ops/definitions/composites/fft.h"

#include <complex>
#include <numbers>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

void transform_rows(const CompositeCall& call) {
  const Dense<Cell>& y = call.results[0];
  const std::int64_t length = y.shape.end()[-2];
  const double turn = (FftSettings::of(call.node.attributes).inverse ? 2 : -2) * std::numbers::pi;
  std::vector<std::complex<double>> roots;
  for (std::int64_t power = 0; power < length; ++power) {
    roots.push_back(std::polar(1.0, turn * static_cast<double>(power) / static_cast<double>(length)));
  }
  for (std::int64_t place = 0; place < count_of(y.shape) / 2; ++place) {
    const Cell* x = call.inputs[0].cells + place / length * length * 2;
    std::complex<double> total;
    for (std::int64_t term = 0; term < length; ++term) {
      total += std::complex(std::bit_cast<double>(x[2 * term]), std::bit_cast<double>(x[2 * term + 1])) *
               roots[term * (place % length) % length];
    }
    y.cells[2 * place] = std::bit_cast<Cell>(total.real());
    y.cells[2 * place + 1] = std::bit_cast<Cell>(total.imag());
  }
}

}  // namespace

std::vector<CompositeReference> fft_references() { return {{kFft, transform_rows}}; }

}  // namespace tape::compiler
