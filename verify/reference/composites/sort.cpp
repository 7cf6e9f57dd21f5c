#include "ops/definitions/composites/sort.h"

#include <algorithm>
#include <numeric>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

void sort_rows(const CompositeCall& call) {
  const bool descending = SortSettings::of(call.node.attributes).descending;
  const DType type = call.input_types[0];
  const std::int64_t length = call.inputs[0].shape.back();
  const std::int64_t kept = call.results[0].shape.back();
  for (std::int64_t row = 0; row * kept < count_of(call.results[0].shape); ++row) {
    const Cell* keys = call.inputs[0].cells + row * length;
    std::vector<Cell> order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](Cell first, Cell second) {
      return descending ? is_ordered(type, keys[second], keys[first])
                        : is_ordered(type, keys[first], keys[second]);
    });
    for (std::int64_t place = 0; place < kept; ++place) {
      call.results[0].cells[row * kept + place] = order[place];
      call.results[1].cells[row * kept + place] = keys[order[place]];
    }
  }
}

}  // namespace

std::vector<CompositeReference> sort_references() { return {{kSort, sort_rows}, {kTopK, sort_rows}}; }

}  // namespace tape::compiler
