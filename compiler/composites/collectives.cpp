#include "ops/definitions/composites/collectives.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/collectives.h"

namespace tape::compiler {
namespace {

Values on_one_rank_alone(const Node& node, const Values& inputs) {
  return node.name == kAllGather ? Values{broadcast_to(inputs[0], node.results[0].shape)} : inputs;
}

/// A sum over the ranks is its own transpose. The library gives the other collectives their gradients.
std::optional<Gradients> all_reduce_gradient(Value whole, const Gradients& incoming,
                                             const std::vector<bool>& /*wanted*/) {
  Gradients all = incoming;
  for (std::optional<Value>& gradient : all) {
    if (gradient) {
      gradient = is_average(whole.node()) ? average({*gradient})[0] : composite(kAllReduce, {*gradient})[0];
    }
  }
  return all;
}

}  // namespace

std::vector<CompositeRules> collectives_rules() {
  return {{.name = kAllReduce, .decompose = on_one_rank_alone, .gradient = all_reduce_gradient},
          {.name = kBroadcast, .decompose = on_one_rank_alone},
          {.name = kAllGather, .decompose = on_one_rank_alone}};
}

}  // namespace tape::compiler
