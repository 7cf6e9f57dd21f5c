#include "compiler/passes/loops.h"

#include <algorithm>
#include <set>

#include "compiler/graph/builder.h"
#include "compiler/graph/regions.h"

namespace tape::compiler {
namespace {

using Slots = std::set<std::int64_t>;

/// Adds to `slots` every input of the node that the results with those numbers depend on.
void add_needed_inputs(const Node& node, Slots& slots) {
  for (std::size_t known = 0; known != slots.size();) {
    known = slots.size();
    for (const std::shared_ptr<const GraphFunction>& body : node.bodies) {
      std::vector<NodeId> outputs;
      for (auto slot = slots.begin(); slot != slots.lower_bound(std::ssize(node.results)); ++slot) {
        outputs.push_back(body->outputs[*slot].node);
      }
      const std::vector<bool> needed = ancestors_of(body->graph, outputs);
      for (NodeId id = 0; id < needed.size(); ++id) {
        if (needed[id] && body->graph.nodes[id].op == Op::Input) {
          slots.insert(body->graph.nodes[id].numbers[0]);
        }
      }
    }
  }
}

template <typename Item>
std::vector<Item> at_slots(const std::vector<Item>& items, const Slots& slots) {
  std::vector<Item> kept;
  std::transform(slots.begin(), slots.lower_bound(std::ssize(items)), std::back_inserter(kept),
                 [&](std::int64_t slot) { return items[slot]; });
  return kept;
}

void renumber(Node& node, const Slots& slots) {
  node.numbers[0] = std::distance(slots.begin(), slots.find(node.numbers[0]));
}

void keep_only(Node& node, const Slots& slots) {
  node.inputs = at_slots(node.inputs, slots);
  node.results = at_slots(node.results, slots);
  for (std::shared_ptr<const GraphFunction>& body : node.bodies) {
    GraphFunction trimmed = *body;
    trimmed.inputs = at_slots(body->inputs, slots);
    trimmed.outputs = at_slots(body->outputs, slots);
    body = std::make_shared<const GraphFunction>(rewritten(trimmed, [&](Graph& graph, Node inner) {
      if (inner.op == Op::Input) {
        renumber(inner, slots);
      }
      return graph.add(std::move(inner));
    }));
  }
}

}  // namespace

Values scan_as_while(Value whole) {
  Graph& graph = whole.graph();
  const Node& node = whole.node();
  const Values inputs = whole.inputs();
  const std::int64_t carried = node.numbers[0];
  const Value length = dimension(graph, inputs[carried].shape()[0]);
  Values start = {less(number(length, 0), length), number(length, 0)};
  for (std::int64_t index = 0; index < std::ssize(node.results); ++index) {
    start.push_back(index < carried ? inputs[index] : zeros(graph, node.results[index]));
  }
  const Values end = while_loop(start, [&](const Values& before) {
    const Value turns = before[1] + 1;
    const Value item = node.numbers[2] != 0 ? length - turns : before[1];
    const auto item_of = [&](Value sequence) { return reshape(item, Sizes(sequence.rank(), 1)); };
    Values arguments = inputs;
    std::copy_n(before.begin() + 2, carried, arguments.begin());
    for (Value& sequence : std::span(arguments).subspan(carried, node.numbers[1])) {
      sequence = reshape(gather(sequence, item_of(sequence), 0),
                         {sequence.shape().begin() + 1, sequence.shape().end()});
    }
    Values after = {less(turns, length), turns};
    for (const Value output : inlined(graph, *node.bodies[0], arguments)) {
      const Value old = before[after.size()];
      after.push_back(std::ssize(after) < carried + 2 ? output
                                                      : scatter(old, unsqueeze(output, 0), item_of(old), 0));
    }
    return after;
  });
  return {end.begin() + 2, end.end()};
}

GraphFunction trim_bodies(const GraphFunction& function) {
  GraphFunction result = pruned(function);
  std::map<NodeId, Slots> used;
  const auto is_trimmed = [&](const Node& node) {
    return node.op == Op::Result && result.graph.nodes[node.inputs[0]].op != Op::Composite &&
           !result.graph.nodes[node.inputs[0]].binds();
  };
  for (const Node& node : result.graph.nodes) {
    if (is_trimmed(node)) {
      used[node.inputs[0]].insert({0, node.numbers[0]});
    }
  }
  for (auto& [id, slots] : used) {
    add_needed_inputs(result.graph.nodes[id], slots);
    keep_only(result.graph.nodes[id], slots);
  }
  for (Node& node : result.graph.nodes) {
    if (is_trimmed(node)) {
      renumber(node, used.at(node.inputs[0]));
    }
  }
  // What only the dropped values needed may have been another loop's results.
  const std::vector<bool> needed = ancestors_of(result.graph, results_of(result));
  return std::find(needed.begin(), needed.end(), false) != needed.end() ? trim_bodies(result) : result;
}

}  // namespace tape::compiler
