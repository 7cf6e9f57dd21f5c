#include "ops/definitions/composites/box_suppression.h"

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

bool suppresses(const Cell* one, const Cell* other, double threshold) {
  const auto at = [](const Cell* box, int which) { return std::bit_cast<double>(box[which]); };
  const auto area = [&](const Cell* box) { return (at(box, 2) - at(box, 0)) * (at(box, 3) - at(box, 1)); };
  double shared = 1;
  for (const int axis : {0, 1}) {
    shared *= std::max(
        std::min(at(one, axis + 2), at(other, axis + 2)) - std::max(at(one, axis), at(other, axis)), 0.0);
  }
  return shared > 0 && shared / (area(one) + area(other) - shared) > threshold;
}

void suppress_boxes(const CompositeCall& call) {
  const Dense<Cell>& kept = call.results[0];
  const auto threshold = std::bit_cast<double>(*call.inputs[2].cells);
  const auto limit = static_cast<std::int64_t>(*call.inputs[3].cells);
  std::vector<const Cell*> earlier;
  for (std::int64_t place = 0; place < count_of(kept.shape); ++place) {
    earlier.resize(place % kept.shape[1] == 0 ? 0 : earlier.size());
    const Cell* box = call.inputs[0].cells + 4 * place;
    if (call.inputs[1].cells[place] != 0 && std::ssize(earlier) < limit &&
        std::ranges::none_of(earlier, [&](const Cell* other) { return suppresses(box, other, threshold); })) {
      kept.cells[place] = 1;
      earlier.push_back(box);
    }
  }
}

}  // namespace

std::vector<CompositeReference> box_suppression_references() { return {{kBoxSuppression, suppress_boxes}}; }

}  // namespace tape::compiler
