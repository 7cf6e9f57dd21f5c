#include "compiler/graph/graph.h"

#include <algorithm>

namespace tape::compiler {
namespace {

constexpr std::size_t kMaxNodes = 2'000'000;

}  // namespace

Value Graph::add(Node node) {
  if (node.shape.size() > kMaxRank) {
    fail(ErrorCode::BadInput, "the shape {} has more than {} axes", to_string(node.shape), kMaxRank);
  }
  if (nodes.size() >= kMaxNodes) {
    fail(ErrorCode::BadInput, "the program has more than {} operations", kMaxNodes);
  }
  if (is_static(node.shape)) {
    count_of(evaluate(node.shape));
  }
  node.location = location;
  nodes.push_back(std::move(node));
  return at(static_cast<NodeId>(nodes.size() - 1));
}

Value Graph::at(NodeId id) { return {*this, id}; }

Values Value::inputs() const {
  Values values;
  for (const NodeId input : node().inputs) {
    values.push_back(graph_->at(input));
  }
  return values;
}

std::vector<NodeId> ids_of(const Values& values) {
  std::vector<NodeId> ids;
  std::ranges::transform(values, std::back_inserter(ids), &Value::id);
  return ids;
}

Values add_with_results(Graph& graph, Node node) {
  const Value whole = graph.add(std::move(node));
  Values values;
  for (const TensorType& result : whole.node().results) {
    values.push_back(graph.add({.op = Op::Result,
                                .type = result.type,
                                .shape = result.shape,
                                .inputs = {whole.id()},
                                .numbers = {std::ssize(values)}}));
  }
  return values;
}

void Graph::require(const Size& size, const std::string& message) {
  if (size.range().upper < 0) {
    throw Error(ErrorCode::BadInput, message);
  }
  if (size.range().lower < 0 &&
      std::ranges::find(requirements, size, &Requirement::size) == requirements.end()) {
    requirements.push_back({size, message, location});
  }
}

SymbolSet free_symbols(const Node& node) {
  SymbolSet symbols;
  for (const std::shared_ptr<const GraphFunction>& body : node.bodies) {
    SymbolSet used;
    for (auto inner = body->graph.nodes.rbegin(); inner != body->graph.nodes.rend(); ++inner) {
      for (const Size& size : inner->binds() ? inner->sizes : Sizes()) {
        used.erase(*size.as_symbol());
      }
      used.merge(free_symbols(*inner));
    }
    symbols.merge(used);
  }
  add_symbols(node.shape, symbols);
  add_symbols(node.sizes, symbols);
  add_symbols(node.attributes, symbols);
  std::ranges::for_each(node.results, [&](const TensorType& result) { add_symbols(result.shape, symbols); });
  for (const Size& size : node.binds() ? node.sizes : Sizes()) {
    symbols.erase(*size.as_symbol());
  }
  return symbols;
}

std::vector<bool> ancestors_of(const Graph& graph, const std::vector<NodeId>& roots) {
  std::vector<bool> needed(graph.nodes.size());
  for (const NodeId root : roots) {
    needed[root] = true;
  }
  const auto first_binder =
      static_cast<std::size_t>(std::ranges::find_if(graph.nodes, &Node::binds) - graph.nodes.begin());
  SymbolSet wanted;
  for (std::size_t id = needed.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    for (const Size& size : node.binds() ? node.sizes : Sizes()) {
      needed[id] = wanted.erase(*size.as_symbol()) > 0 || needed[id];
    }
    if (needed[id] && id > first_binder) {
      wanted.merge(free_symbols(node));
    }
    for (const NodeId input : node.inputs) {
      needed[input] = needed[input] || needed[id];
    }
  }
  return needed;
}

std::vector<NodeId> results_of(const GraphFunction& function) {
  std::vector<NodeId> results;
  std::ranges::transform(function.outputs, std::back_inserter(results), &GraphFunction::Output::node);
  std::ranges::transform(function.updates, std::back_inserter(results), &GraphFunction::Update::node);
  return results;
}

GraphFunction rewritten(const GraphFunction& function, const Rewriter& rewriter) {
  const Graph& old = function.graph;
  GraphFunction result{function.name,    function.inputs,  {{}, old.data, old.requirements},
                       function.outputs, function.updates, function.internal,
                       function.kernel};
  const std::vector<bool> needed = ancestors_of(old, results_of(function));
  std::vector<NodeId> moved(old.nodes.size());
  for (NodeId id = 0; id < old.nodes.size(); ++id) {
    if (needed[id]) {
      Node node = old.nodes[id];
      std::ranges::transform(node.inputs, node.inputs.begin(), [&](NodeId input) { return moved[input]; });
      result.graph.location = node.location;
      moved[id] = rewriter(result.graph, std::move(node)).id();
    }
  }
  for (GraphFunction::Output& output : result.outputs) {
    output.node = moved[output.node];
  }
  for (GraphFunction::Update& update : result.updates) {
    update.node = moved[update.node];
  }
  return result;
}

GraphFunction pruned(const GraphFunction& function) {
  return rewritten(function, [](Graph& graph, Node node) { return graph.add(std::move(node)); });
}

}  // namespace tape::compiler
