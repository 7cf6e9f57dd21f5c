#include "compiler/graph/regions.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/graph/builder.h"
#include "compiler/graph/computed_sizes.h"

namespace tape::compiler {
namespace {

/// Copies `node` from one graph to another, where its inputs are already numbered.
Value copied(Node node, const Graph& from, Graph& to) {
  if (node.op == Op::Data) {
    to.data.push_back(from.data[node.numbers[0]]);
    node.numbers[0] = std::ssize(to.data) - 1;
  }
  const LocationId current = std::exchange(to.location, node.location);
  const Value value = to.add(std::move(node));
  to.location = current;
  return value;
}

/// The nodes that are added to a graph from now on.
class Region {
 public:
  explicit Region(Graph& graph) : graph_(graph), first_(static_cast<NodeId>(graph.nodes.size())) {}
  Region(Graph& graph, NodeId first) : graph_(graph), first_(first) {}

  bool is_outside(Value value) const { return value.id() < first_ || value.node().op == Op::Variable; }

  Value placeholder(const TensorType& type) { return graph_.add({Op::Placeholder, type.type, type.shape}); }

  /// Makes `inside` the bodies' next parameter, for which the node is given `outside`.
  void pass(Value inside, Value outside) {
    slots_.try_emplace(inside.id(), parameters_.size());
    parameters_.push_back(inside.tensor_type());
    arguments_.push_back(outside.id());
  }

  /// The placeholder turned out never to change.
  void replace(Value placeholder, Value outside) { replaced_.emplace(placeholder.id(), outside); }

  using Binders = std::set<std::pair<SymbolId, NodeId>>;

  Binders own_binders() const {
    Binders binders;
    for (NodeId id = first_; id < graph_.nodes.size(); ++id) {
      for (const Size& size : graph_.nodes[id].binds() ? graph_.nodes[id].sizes : Sizes()) {
        binders.emplace(*size.as_symbol(), id);
      }
    }
    return binders;
  }

  /// Gives the node its inputs, and a body for each list of outputs.
  Node finish(Node node, const std::vector<Values>& outputs) {
    std::vector<std::set<NodeId>> members;
    std::ranges::transform(outputs, std::back_inserter(members),
                           [&](const Values& each) { return capture(each); });
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      node.bodies.push_back(std::make_shared<const GraphFunction>(body_of(members[index], outputs[index])));
    }
    node.inputs.insert(node.inputs.end(), arguments_.begin(), arguments_.end());
    std::erase_if(graph_.reusable_binds, [&](NodeId id) { return id >= first_; });
    return node;
  }

 private:
  /// The region's nodes that `outputs` need. What those use from outside becomes parameters.
  std::set<NodeId> capture(const Values& outputs) {
    std::set<NodeId> members;
    const Binders binders = own_binders();
    for (Values pending = outputs; !pending.empty();) {
      const Value next = pending.back();
      pending.pop_back();
      const bool is_constant = next.node().op == Op::Data ||
                               (next.node().kind() == OpKind::Generated && next.node().op != Op::Placeholder);
      if (slots_.contains(next.id())) {
        continue;
      }
      if (replaced_.contains(next.id())) {
        pass(next, replaced_.at(next.id()));
      } else if (is_outside(next) && !is_constant) {
        pass(next, next);
      } else if (members.insert(next.id()).second) {
        std::ranges::copy(next.inputs(), std::back_inserter(pending));
        add_binders_of(next, binders, pending);
      }
    }
    return members;
  }

  /// For each symbol of `user`, the last node before it that binds the symbol.
  static void add_binders_of(Value user, const Binders& binders, Values& to) {
    for (const SymbolId symbol : binders.empty() ? SymbolSet() : free_symbols(user.node())) {
      const auto later = binders.lower_bound({symbol, user.id()});
      if (later != binders.begin() && std::prev(later)->first == symbol) {
        to.push_back(user.graph().at(std::prev(later)->second));
      }
    }
  }

  GraphFunction body_of(const std::set<NodeId>& members, const Values& outputs) const {
    GraphFunction body{.name = ""};
    for (const TensorType& parameter : parameters_) {
      body.graph.add({.op = Op::Input,
                      .type = parameter.type,
                      .shape = parameter.shape,
                      .numbers = {std::ssize(body.inputs)}});
      body.inputs.push_back({"", BufferClass::Input, parameter.type, parameter.shape});
    }
    std::map<NodeId, NodeId> moved = slots_;
    for (const NodeId id : members) {
      Node node = graph_.nodes[id];
      std::ranges::transform(node.inputs, node.inputs.begin(), [&](NodeId input) { return moved.at(input); });
      moved[id] = copied(std::move(node), graph_, body.graph).id();
    }
    for (const Value output : outputs) {
      body.outputs.push_back({"", moved.at(output.id())});
    }
    return body;
  }

  Graph& graph_;
  NodeId first_;
  std::map<NodeId, NodeId> slots_;
  std::map<NodeId, Value> replaced_;
  std::vector<TensorType> parameters_;
  std::vector<NodeId> arguments_;
};

void check_alike(std::span<const Value> first, std::span<const Value> second, std::string_view problem) {
  if (first.size() != second.size()) {
    fail(ErrorCode::BadInput, "{}: there are {} and {} of them", problem, first.size(), second.size());
  }
  const auto [one, other] =
      std::ranges::mismatch(first, second, {}, &Value::tensor_type, &Value::tensor_type);
  if (one != first.end()) {
    fail(ErrorCode::BadInput, "{}: {} and {} differ", problem, describe(*one), describe(*other));
  }
}

Values placeholders_for(Region& region, const Values& values) {
  Values placeholders;
  for (const Value value : values) {
    placeholders.push_back(region.placeholder(value.tensor_type()));
  }
  return placeholders;
}

/// Passes in the first `always` carried values and those that a turn changes, and gives their numbers.
std::vector<std::size_t> pass_changed(Region& region, const Values& carried, const Values& before,
                                      const Values& after, std::size_t always) {
  std::vector<std::size_t> changed;
  for (std::size_t index = 0; index < carried.size(); ++index) {
    if (index >= always && after[index].id() == before[index].id()) {
      region.replace(before[index], carried[index]);
    } else {
      region.pass(before[index], carried[index]);
      changed.push_back(index);
    }
  }
  return changed;
}

std::vector<std::size_t> carry(Region& region, const Values& carried, const Values& before,
                               const Values& after, std::size_t always) {
  check_alike(carried, std::span(after).first(std::min(after.size(), carried.size())),
              "what a loop carries must keep its type and shape");
  return pass_changed(region, carried, before, after, always);
}

Values picked(const Values& values, const std::vector<std::size_t>& numbers) {
  Values some;
  std::ranges::transform(numbers, std::back_inserter(some), [&](std::size_t index) { return values[index]; });
  return some;
}

Values with_replaced(Values values, const std::vector<std::size_t>& numbers,
                     std::span<const Value> replacements) {
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    values[numbers[index]] = replacements[index];
  }
  return values;
}

Node carrying(Op op, const Values& values) {
  Node node{.op = op, .shape = {}};
  std::ranges::transform(values, std::back_inserter(node.results), &Value::tensor_type);
  return node;
}

/// `outputs` has each branch's first output. `merged`, if given, gives the size of a result from the
/// branches'.
Values branch_between(Region& region, Value condition, const Values& first, const Values& second,
                      std::vector<Values> outputs,
                      const std::function<Size(const Size&, const Size&)>& merged) {
  Graph& graph = condition.graph();
  Node node = carrying(Op::If, {condition});
  std::vector<std::size_t> changed;
  region.pass(condition, condition);
  for (std::size_t index = 0; index < first.size(); ++index) {
    if (first[index].id() == second[index].id() && region.is_outside(first[index])) {
      continue;
    }
    TensorType& type = node.results.emplace_back(first[index].tensor_type());
    for (std::size_t axis = 0; merged && axis < type.shape.size(); ++axis) {
      Size& size = type.shape[axis] = merged(type.shape[axis], second[index].shape()[axis]);
      if (size != first[index].shape()[axis] && std::ranges::count(node.sizes, size) == 0) {
        node.sizes.push_back(size);
      }
    }
    // Starting from what one branch leaves alone lets the other change it in place.
    const Value start = type != first[index].tensor_type() ? zeros(graph, {type.type, {}})
                        : region.is_outside(second[index]) ? second[index]
                        : region.is_outside(first[index])  ? first[index]
                                                           : zeros(graph, type);
    region.pass(start, start);
    changed.push_back(index);
    outputs[0].push_back(first[index]);
    outputs[1].push_back(second[index]);
  }
  const Values results = add_with_results(graph, region.finish(std::move(node), outputs));
  return with_replaced(first, changed, std::span(results).subspan(1));
}

}  // namespace

Values branch(Value condition, const std::function<std::pair<Values, Values>()>& trace) {
  Graph& graph = condition.graph();
  Region region(graph);
  const auto [first, second] = trace();
  check_alike(first, second, "the branches must give the same types and shapes");
  return branch_between(region, condition, first, second, {{condition}, {condition}}, {});
}

Values resizing_branch(Value condition, std::vector<Symbol>& symbols,
                       const std::function<std::pair<Values, Values>()>& trace) {
  Region region(condition.graph());
  auto [first, second] = trace();
  const std::vector<Values> guards = {{first[0]}, {second[0]}};
  first.erase(first.begin());
  second.erase(second.begin());
  const auto form_of = [](Value value) { return std::pair(value.type(), value.rank()); };
  if (const auto [one, other] = std::ranges::mismatch(first, second, {}, form_of, form_of);
      one != first.end() || other != second.end()) {
    check_alike({one, first.end()}, {other, second.end()}, "the branches must give the same types and ranks");
  }
  SymbolSet inner;
  std::ranges::for_each(region.own_binders(), [&](const auto& binder) { inner.insert(binder.first); });
  std::map<std::pair<Size, Size>, Size> chosen;
  return branch_between(region, condition, first, second, guards, [&](const Size& one, const Size& other) {
    SymbolSet used;
    add_symbols(one, used);
    if (one == other && std::ranges::none_of(used, [&](SymbolId id) { return inner.contains(id); })) {
      return one;
    }
    if (!chosen.contains({one, other})) {
      chosen[{one, other}] = new_size(symbols, std::max(one.range().upper, other.range().upper));
    }
    return chosen.at({one, other});
  });
}

Values resizing_loop(const Values& carried, const std::vector<TensorType>& types, Sizes symbols,
                     const Body& body) {
  Graph& graph = carried[0].graph();
  Region region(graph);
  Values before;
  for (const TensorType& type : types) {
    before.push_back(region.placeholder(type));
  }
  const Values after = body(before);
  const std::vector<std::size_t> changed = pass_changed(region, carried, before, after, 1);
  Node node = carrying(Op::While, picked(before, changed));
  node.sizes = std::move(symbols);
  return with_replaced(carried, changed,
                       add_with_results(graph, region.finish(std::move(node), {picked(after, changed)})));
}

Values while_loop(const Values& carried, const Body& body) {
  Graph& graph = carried[0].graph();
  Region region(graph);
  const Values before = placeholders_for(region, carried);
  const Values after = body(before);
  const std::vector<std::size_t> changed = carry(region, carried, before, after, 1);
  const Values outputs = picked(after, changed);
  return with_replaced(carried, changed,
                       add_with_results(graph, region.finish(carrying(Op::While, outputs), {outputs})));
}

Values scan(const Values& carried, const Values& sequences, bool backwards, const Body& body) {
  Graph& graph = sequences[0].graph();
  Region region(graph);
  Values before = placeholders_for(region, carried);
  for (const Value sequence : sequences) {
    before.push_back(
        region.placeholder({sequence.type(), {sequence.shape().begin() + 1, sequence.shape().end()}}));
  }
  const Values after = body(before);
  const std::vector<std::size_t> changed = carry(region, carried, before, after, 0);
  for (std::size_t index = 0; index < sequences.size(); ++index) {
    region.pass(before[carried.size() + index], sequences[index]);
  }
  Values outputs = picked(after, changed);
  outputs.insert(outputs.end(), after.begin() + std::ssize(carried), after.end());
  std::ranges::copy(picked(before, changed), std::back_inserter(outputs));
  Node node = carrying(Op::Scan, outputs);
  node.numbers = {std::ssize(changed), std::ssize(sequences), backwards ? 1 : 0};
  for (TensorType& stacked : std::span(node.results).subspan(changed.size())) {
    stacked.shape.insert(stacked.shape.begin(), sequences[0].shape()[0]);
  }
  const Values results = add_with_results(graph, region.finish(std::move(node), {outputs}));
  Values all = with_replaced(carried, changed, results);
  all.insert(all.end(), results.begin() + std::ssize(changed), results.end() - std::ssize(changed));
  return all;
}

Value with_gradient(Value value, const Values& arguments, const Body& gradients) {
  Region region(value.graph());
  const Value incoming = region.placeholder(value.tensor_type());
  const Values outgoing = gradients({incoming});
  check_alike(arguments, outgoing, "the gradients must have the arguments' types and shapes");
  region.pass(incoming, value);
  for (const Value argument : arguments) {
    region.pass(argument, argument);
  }
  return value.graph().add(region.finish(
      {.op = Op::Custom, .type = value.type(), .shape = value.shape(), .numbers = {std::ssize(arguments)}},
      {outgoing}));
}

Value recomputed_for_gradient(Value value, NodeId first) {
  Region region(value.graph(), first);
  region.pass(region.placeholder(value.tensor_type()), value);
  return value.graph().add(
      region.finish({.op = Op::Custom, .type = value.type(), .shape = value.shape()}, {{value}}));
}

Values inlined(Graph& graph, const GraphFunction& body, const Values& arguments) {
  std::vector<NodeId> moved;
  for (Node node : body.graph.nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), [&](NodeId input) { return moved[input]; });
    moved.push_back(
        (node.op == Op::Input ? arguments[node.numbers[0]] : copied(std::move(node), body.graph, graph))
            .id());
  }
  Values outputs;
  for (const GraphFunction::Output& output : body.outputs) {
    outputs.push_back(graph.at(moved[output.node]));
  }
  return outputs;
}

}  // namespace tape::compiler
