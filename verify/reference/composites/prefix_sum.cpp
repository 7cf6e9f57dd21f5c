#include "ops/definitions/composites/prefix_sum.h"

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

void sum_prefixes(const CompositeCall& call) {
  const auto [axis, reverse] = PrefixSumSettings::of(call.node.attributes);
  const Dense<Cell>& sums = call.results[0];
  const std::int64_t count = count_of(sums.shape);
  for (std::int64_t visited = 0; visited < count; ++visited) {
    const Shape at = position_of(reverse ? count - 1 - visited : visited, sums.shape);
    Shape before = at;
    before[axis] += reverse ? 1 : -1;
    const Cell so_far = before[axis] >= 0 && before[axis] < sums.shape[axis] ? sums.at(before) : 0;
    sums.at(at) =
        reference_function(Opcode::Add, call.input_types[0], std::array{so_far, call.inputs[0].at(at)});
  }
}

}  // namespace

std::vector<CompositeReference> prefix_sum_references() { return {{kPrefixSum, sum_prefixes}}; }

}  // namespace tape::compiler
