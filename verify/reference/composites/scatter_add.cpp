#include "ops/definitions/composites/scatter_add.h"

#include <algorithm>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

void add_at_indices(const CompositeCall& call) {
  const Dense<const Cell>& values = call.inputs[0];
  const Dense<Cell>& sums = call.results[0];
  if (call.inputs.size() == 3) {
    std::copy_n(call.inputs[2].cells, count_of(sums.shape), sums.cells);
  }
  for (std::int64_t index = 0, count = count_of(values.shape); index < count; ++index) {
    Shape place = position_of(index, values.shape);
    place[1] = static_cast<std::int64_t>(call.inputs[1].at(place));
    if (place[1] < 0 || place[1] >= sums.shape[1]) {
      continue;
    }
    sums.at(place) =
        reference_function(Opcode::Add, call.input_types[0], std::array{sums.at(place), values.cells[index]});
  }
}

}  // namespace

std::vector<CompositeReference> scatter_add_references() { return {{kScatterAdd, add_at_indices}}; }

}  // namespace tape::compiler
