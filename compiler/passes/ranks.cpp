#include "compiler/passes/ranks.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/collectives.h"
#include "ops/collectives/rank_symbols.h"
#include "ops/definitions/composites/collectives.h"

namespace tape::compiler {
namespace {

using Replacement = std::function<Values(const Node& collective, const Values& inputs)>;

bool has_node(const GraphFunction& function, bool (*is_wanted)(const Node&)) {
  return std::ranges::any_of(function.graph.nodes, [&](const Node& node) {
    return is_wanted(node) ||
           std::ranges::any_of(node.bodies, [&](const auto& body) { return has_node(*body, is_wanted); });
  });
}

GraphFunction with_collectives_replaced(const GraphFunction& function, const Replacement& replacement) {
  // By the node that stands in for the collective, which nothing needs in the end.
  std::map<NodeId, Values> results;
  return pruned(rewritten(function, [&](Graph& graph, Node node) {
    if (node.op == Op::Result && results.contains(node.inputs[0])) {
      return results.at(node.inputs[0])[node.numbers[0]];
    }
    for (std::shared_ptr<const GraphFunction>& body : node.bodies) {
      // Unless a body joins the ranks anyway, they may run it different numbers of times.
      if (has_collectives(*body)) {
        body = std::make_shared<const GraphFunction>(
            joins_ranks(*body) ? with_collectives_replaced(*body, replacement) : on_one_rank(*body));
      }
    }
    const Value whole = graph.add(std::move(node));
    if (is_collective(whole.node())) {
      results.emplace(whole.id(), replacement(whole.node(), whole.inputs()));
    }
    return whole;
  }));
}

}  // namespace

bool has_collectives(const GraphFunction& function) { return has_node(function, is_collective); }

bool joins_ranks(const GraphFunction& function) {
  return has_node(function, [](const Node& node) { return is_collective(node) && !is_shared_count(node); });
}

GraphFunction on_one_rank(const GraphFunction& function) {
  return with_collectives_replaced(function, decomposed_composite);
}

GraphFunction across_ranks(const GraphFunction& function, std::vector<Symbol>& symbols) {
  return with_collectives_replaced(function, [&](const Node& node, const Values& inputs) {
    if (!is_average(node) && !is_shared_count(node)) {
      return add_with_results(inputs[0].graph(), node);
    }
    Graph& graph = inputs[0].graph();
    const Value own = dimension(graph, size_of(RankSymbol::Samples, symbols));
    const Value all = dimension(graph, size_of(RankSymbol::AllSamples, symbols));
    if (is_shared_count(node)) {
      const Value count = inputs[0];
      const Value total =
          composite(kAllReduce, {where(less(number(own, 0), own), count, number(count, 0))})[0];
      return Values{total * cast(own, count.type()) / cast(all, count.type())};
    }
    Values shares;
    for (const Value input : inputs) {
      // The gradient of an empty share may be NaN.
      const Value wide = widened(input);
      shares.push_back(where(less(number(own, 0), own),
                             wide * (cast(own, wide.type()) / cast(all, wide.type())), number(wide, 0)));
    }
    Values sums = composite(kAllReduce, shares);
    std::ranges::transform(sums, inputs, sums.begin(),
                           [](Value sum, Value input) { return cast(sum, input.type()); });
    return sums;
  });
}

}  // namespace tape::compiler
