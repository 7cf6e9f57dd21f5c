#include "ops/definitions/composites/layers/integer_product.h"

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

void multiply_integers(const CompositeCall& call) {
  const Shape& left = call.inputs[0].shape;
  const std::int64_t columns = call.inputs[1].shape[2];
  const auto at = [&](std::size_t input, std::int64_t index) {
    return static_cast<std::int64_t>(call.inputs[input].cells[index]);
  };
  for (std::int64_t row = 0; row < left[0] * left[1]; ++row) {
    const std::int64_t batch = row / left[1];
    for (std::int64_t column = 0; column < columns; ++column) {
      std::int64_t sum = 0;
      for (std::int64_t step = 0; step < left[2]; ++step) {
        sum += (at(0, row * left[2] + step) - at(2, row)) *
               (at(1, (batch * left[2] + step) * columns + column) - at(3, batch * columns + column));
      }
      call.results[0].cells[row * columns + column] = static_cast<std::int32_t>(sum);
    }
  }
}

}  // namespace

std::vector<CompositeReference> integer_product_references() {
  return {{kIntegerProduct, multiply_integers}};
}

}  // namespace tape::compiler
