#include "compiler/passes/sparse_terms.h"

#include <ranges>

#include "compiler/graph/builder.h"
#include "ops/definitions/composites/scatter_add.h"

namespace tape::compiler {
namespace {

/// A sum that uses its parts more than once may have exponentially many terms.
constexpr std::size_t kMaxTermVisits = 1024;

bool only_moves(const Node& node) {
  return node.op == Op::Reshape || node.op == Op::Permute ||
         (node.op == Op::Pad && node.value.as<double>() == 0);
}

Value moved(Value value, const Values& movements) {
  for (const Value movement : std::views::reverse(movements)) {
    Node node = movement.node();
    node.inputs = {value.id()};
    value = value.graph().add(std::move(node));
  }
  return value;
}

/// From [turns, batch, count, ...] to [batch, turns * count, ...].
Value as_one_turn(Value stacked) {
  const Sizes each(stacked.shape().begin() + 1, stacked.shape().end());
  return reshape(transpose(stacked, 0, 1), with_size(each, 1, stacked.shape()[0] * each[1]));
}

/// Whether it is a sum at indices with no base, whose values may be fewer than its result's elements.
bool is_sparse(Value term) {
  const Value whole = term.node().op == Op::Result ? term.input() : term;
  return whole.node().op == Op::Composite && whole.node().name == kScatterAdd &&
         whole.node().inputs.size() == 2 && !known_at_most(term.node().count(), whole.input().node().count());
}

}  // namespace

Value SparseTerm::summed(Value values, Value indices) const {
  return moved(
      composite(kScatterAdd, {as_one_turn(values), as_one_turn(indices)}, scattered.node().attributes)[0],
      movements);
}

Terms terms_of(Value sum) {
  Terms terms;
  std::vector<std::pair<Value, Values>> pending = {{sum, {}}};
  for (std::size_t visits = 0; !pending.empty(); ++visits) {
    if (visits == kMaxTermVisits) {
      return {{}, sum};
    }
    auto [term, movements] = std::move(pending.back());
    pending.pop_back();
    const Node& node = term.node();
    if (node.op == Op::Map && node.function == Opcode::Add) {
      pending.emplace_back(term.input(1), movements);
      pending.emplace_back(term.input(0), movements);
    } else if (only_moves(node)) {
      movements.push_back(term);
      pending.emplace_back(term.input(), movements);
    } else if (is_sparse(term)) {
      terms.sparse.push_back({term.input(), movements});
    } else {
      const Value whole = moved(term, movements);
      terms.dense = terms.dense ? *terms.dense + whole : whole;
    }
  }
  return terms.sparse.empty() ? Terms{{}, sum} : terms;
}

}  // namespace tape::compiler
