#include "ops/definitions/composites/scatter_add.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/searching.h"
#include "ops/definitions/composites/sort.h"

namespace tape::compiler {
namespace {

/// With so few values, each place can look at all of them.
bool has_few_values(Value values) { return known_at_most(values.shape()[1], 4); }

Value masked_sums(Value values, Value indices, const Size& places) {
  const Value named = equal(unsqueeze(unsqueeze(indices, 1), 1), iota_along(values.graph(), places, 1, 4));
  return without_last(sum(where(named, unsqueeze(transpose(values), 1), number(values, 0)), {-1}));
}

/// Sorting the indices puts the values for each place side by side.
Value segment_sums(Value values, Value indices, const Size& places) {
  Graph& graph = values.graph();
  const Sizes shape = with_size(values.shape(), 1, places);
  const Values sorted = composite(kSort, {indices}, SortSettings().attributes());
  const Value found = search_sorted(sorted[1], last_iota(indices, places + 1), false);
  const Value bounds = unsqueeze(graph.add({Op::Copy, found.type(), found.shape(), {found.id()}}), -1);
  const Value first = narrow(bounds, 1, 0, places);
  const Values inputs = {values, broadcast_to(unsqueeze(sorted[0], -1), values.shape()),
                         broadcast_to(first, shape),
                         broadcast_to(narrow(bounds, 1, 1, places) - first, shape)};
  return graph.add({.op = Op::SegmentSum,
                    .type = values.type(),
                    .shape = shape,
                    .inputs = ids_of(inputs),
                    .numbers = {1}});
}

Values decompose_scatter_add(const Node& node, const Values& inputs) {
  const auto summed = has_few_values(inputs[0]) ? masked_sums : segment_sums;
  const Value sums = cast(summed(inputs[0], inputs[1], node.attributes.size("places")), inputs[0].type());
  return {inputs.size() == 3 ? inputs[2] + sums : sums};
}

std::optional<Gradients> scatter_add_gradient(Value whole, const Gradients& incoming,
                                              const std::vector<bool>& wanted) {
  Gradients gradients = {gather(*incoming[0], unsqueeze(whole.input(1), -1), 1), std::nullopt, incoming[0]};
  gradients.resize(wanted.size());
  return gradients;
}

bool is_masked_sum(Value whole) { return has_few_values(whole.input()); }

}  // namespace

std::vector<CompositeRules> scatter_add_rules() {
  return {{.name = kScatterAdd,
           .decompose = decompose_scatter_add,
           .gradient = scatter_add_gradient,
           .is_inlined = is_masked_sum}};
}

}  // namespace tape::compiler
