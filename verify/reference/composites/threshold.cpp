#include "ops/definitions/composites/threshold.h"

#include <algorithm>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

void find_thresholds(const CompositeCall& call) {
  const std::int64_t length = call.inputs[0].shape[1];
  for (std::int64_t row = 0; row < call.inputs[0].shape[0]; ++row) {
    std::vector<std::pair<Cell, std::int64_t>> weighted;
    for (std::int64_t index = row * length; index < (row + 1) * length; ++index) {
      const auto weight =
          call.inputs.size() == 3 ? static_cast<std::int64_t>(call.inputs[2].cells[index]) : 1;
      if (weight > 0) {
        weighted.emplace_back(call.inputs[0].cells[index], weight);
      }
    }
    std::ranges::sort(weighted, [&](const auto& first, const auto& second) {
      return is_ordered(call.input_types[0], second.first, first.first);
    });
    auto left = std::max<std::int64_t>(static_cast<std::int64_t>(call.inputs[1].cells[row]), 1);
    for (auto next = weighted.begin(); next != weighted.end() && left > 0; left -= next++->second) {
      call.results[0].cells[row] = next->first;
    }
  }
}

}  // namespace

std::vector<CompositeReference> threshold_references() { return {{kThreshold, find_thresholds}}; }

}  // namespace tape::compiler
