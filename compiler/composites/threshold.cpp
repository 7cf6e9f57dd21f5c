#include "ops/definitions/composites/threshold.h"

#include "compiler/composites/rules.h"
#include "ops/definitions/composites/prefix_sum.h"
#include "ops/definitions/composites/sort.h"

namespace tape::compiler {
namespace {

Values decompose_threshold(const Node& node, const Values& inputs) {
  const Values sorted = composite(kSort, {inputs[0]}, SortSettings{.descending = true}.attributes());
  const Value amounts = unsqueeze(inputs[1], -1);
  Value total = dimension(amounts.graph(), inputs[0].shape()[1]);
  Value place = map(Opcode::Minimum, {map(Opcode::Relu, {amounts}), total}) + -1;
  if (inputs.size() == 3) {
    const Value weights = cast(map(Opcode::Relu, {gather(inputs[2], sorted[0], -1)}), DType::I64);
    const Value running = composite(kPrefixSum, {weights}, PrefixSumSettings{.axis = 1}.attributes())[0];
    total = sum(weights, {-1});
    place =
        sum(less(running, map(Opcode::Minimum, {map(Opcode::Maximum, {amounts, number(total, 1)}), total})),
            {-1});
  }
  const Value found = gather(sorted[1], map(Opcode::Relu, {place}), -1);
  return {reshape(where(less(number(total, 0), total), found, number(found, 0)), node.results[0].shape)};
}

}  // namespace

std::vector<CompositeRules> threshold_rules() {
  return {{.name = kThreshold, .decompose = decompose_threshold}};
}

}  // namespace tape::compiler
