#include "compiler/graph/computed_sizes.h"

#include <algorithm>

#include "ops/definitions/composites/prefix_sum.h"

namespace tape::compiler {
namespace {

/// These bound the search for an equal count, and keep compile time linear.
constexpr std::size_t kMostBindsCompared = 64;
constexpr std::size_t kMostNodesCompared = 256;

bool are_equal_constants(const Graph& graph, const Node& left, const Node& right) {
  return std::ranges::equal(graph.data[left.numbers[0]].bytes(), graph.data[right.numbers[0]].bytes());
}

/// Whether two nodes are the same function of the same values. False means "not known".
bool compute_alike(const Graph& graph, NodeId first, NodeId second) {
  const auto key = [](const Node& node) {
    return std::tie(node.op, node.type, node.function, node.value, node.shape, node.sizes, node.name,
                    node.attributes, node.bodies);
  };
  std::set<std::pair<NodeId, NodeId>> seen;
  for (std::vector<std::pair<NodeId, NodeId>> pending = {{first, second}}; !pending.empty();) {
    const auto [one, other] = pending.back();
    pending.pop_back();
    if (one == other || !seen.emplace(one, other).second) {
      continue;
    }
    const Node& left = graph.nodes[one];
    const Node& right = graph.nodes[other];
    if (seen.size() > kMostNodesCompared || left.op == Op::Input || left.op == Op::Placeholder ||
        key(left) != key(right) || left.inputs.size() != right.inputs.size() ||
        !(left.op == Op::Data ? are_equal_constants(graph, left, right) : left.numbers == right.numbers)) {
      return false;
    }
    for (std::size_t index = 0; index < left.inputs.size(); ++index) {
      pending.emplace_back(left.inputs[index], right.inputs[index]);
    }
  }
  return true;
}

Value as_count(Value count) {
  if (!is_integer(count.type()) || count.node().count() != 1) {
    fail(ErrorCode::BadInput, "a size is one integer, not {}", describe(count));
  }
  return reshape(cast(count, DType::I64), {});
}

}  // namespace

bool is_computed(const Symbol& symbol) {
  return symbol.name.size() > 1 && symbol.name.size() < 10 && symbol.name.starts_with('?') &&
         symbol.name.find_first_not_of("0123456789", 1) == std::string::npos;
}

Size new_size(std::vector<Symbol>& symbols, std::int64_t bound) {
  const auto last = std::find_if(symbols.rbegin(), symbols.rend(), is_computed);
  const int number = last == symbols.rend() ? 1 : std::stoi(last->name.substr(1)) + 1;
  symbols.push_back({fmt::format("?{}", number), 0, std::clamp<std::int64_t>(bound, 0, kMaxComputedSize)});
  return Size::symbol(static_cast<SymbolId>(symbols.size() - 1), symbols.back());
}

Value bind(const Size& symbol, Value count) {
  return count.graph().add(
      {.op = Op::Bind, .type = DType::I64, .shape = {}, .inputs = {as_count(count).id()}, .sizes = {symbol}});
}

Size computed_size(Value count, std::vector<Symbol>& symbols, std::int64_t bound) {
  Graph& graph = count.graph();
  count = as_count(count);
  const std::span<const NodeId> earlier = graph.reusable_binds;
  for (const NodeId id : earlier.last(std::min(earlier.size(), kMostBindsCompared))) {
    if (compute_alike(graph, graph.nodes[id].inputs[0], count.id())) {
      return graph.nodes[id].sizes[0];
    }
  }
  Size size = new_size(symbols, bound);
  graph.reusable_binds.push_back(bind(size, count).id());
  return size;
}

/// A stable partition into a buffer of the mask's size, so that only the last slice has the computed size.
Value true_positions(Value mask, std::vector<Symbol>& symbols) {
  const Size total = mask.node().count();
  const Value flat = reshape(mask, {total});
  const Value ones = cast(flat, DType::I64);
  const Value count = sum(ones, {0});
  const Value so_far = composite(kPrefixSum, {ones}, PrefixSumSettings().attributes())[0];
  const Value positions = iota(mask.graph(), total);
  const Value order = scatter({}, positions, where(flat, so_far + -1, count + positions - so_far), 0);
  return narrow(order, 0, 0, computed_size(count, symbols, total.range().upper));
}

}  // namespace tape::compiler
