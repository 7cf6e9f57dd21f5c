#include "compiler/passes/autodiff.h"

#include <algorithm>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// A slice, and its gradient.
using Piece = std::pair<Value, Value>;

/// The pieces' gradients side by side, if they cover `x` exactly, as the parts of a split do.
std::optional<Value> tiled(Value x, std::vector<Piece> pieces) {
  const Sizes& first = pieces[0].first.shape();
  const std::int64_t axis = std::ranges::mismatch(first, x.shape()).in1 - first.begin();
  if (axis == x.rank()) {
    return std::nullopt;
  }
  std::ranges::sort(pieces, {}, [&](const Piece& piece) { return piece.first.node().sizes[axis]; });
  Values parts;
  Size next = 0;
  for (const auto& [slice, gradient] : pieces) {
    const Size& length = slice.shape()[axis];
    if (slice.node().sizes != with_size(Sizes(x.rank(), 0), axis, next) ||
        slice.node().numbers != Axes(x.rank(), 1) || slice.shape() != with_size(x.shape(), axis, length)) {
      return std::nullopt;
    }
    parts.push_back(gradient);
    next = next + length;
  }
  return next == x.shape()[axis] ? std::optional(concat(parts, axis)) : std::nullopt;
}

/// Visits the nodes from the last output down to the first input.
class Sweep {
 public:
  Sweep(Graph& graph, const Values& inputs)
      : graph_(graph), first_(std::ranges::min(ids_of(inputs))), influenced_(graph.nodes.size()) {
    for (const Value input : inputs) {
      if (!is_float(input.type())) {
        fail(ErrorCode::BadInput, "a gradient needs floats to vary, not {}", describe(input));
      }
      influenced_[input.id()] = true;
    }
    for (NodeId id = first_; id < influenced_.size(); ++id) {
      const Node& node = graph.nodes[id];
      if ((is_float(node.type) || node.has_results()) && node.op != Op::Detach &&
          std::ranges::any_of(node.inputs, [&](NodeId input) { return influenced_[input]; })) {
        influenced_[id] = true;
      }
    }
  }

  void add(Value x, Value gradient) {
    if (influenced_[x.id()]) {
      accumulate(totals_[x.id()], broadcast_to(gradient, x.shape()));
    }
  }

  void run() {
    const LocationId caller = graph_.location;
    for (auto id = static_cast<NodeId>(influenced_.size()); id-- > first_;) {
      graph_.location = graph_.nodes[id].location;
      visit(graph_.at(id));
    }
    graph_.location = caller;
  }

  Value total(Value x) { return totals_[x.id()] ? *totals_[x.id()] : zeros(graph_, x.tensor_type()); }

 private:
  static void accumulate(std::optional<Value>& total, Value part) { total = total ? *total + part : part; }

  void join_pieces(Value x, const std::vector<Piece>& pieces) {
    if (const std::optional<Value> whole = tiled(x, pieces)) {
      add(x, *whole);
      return;
    }
    for (const auto& [slice, gradient] : pieces) {
      add(x, input_gradient(slice, gradient, 0));
    }
  }

  void pass_through_whole(Value y, const Gradients& incoming) {
    std::vector<bool> wanted;
    for (const NodeId input : y.node().inputs) {
      wanted.push_back(influenced_[input]);
    }
    if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) {
      return;
    }
    for (std::size_t which = 0; const std::optional<Value>& gradient : input_gradients(y, incoming, wanted)) {
      if (gradient) {
        add(y.input(which), *gradient);
      }
      ++which;
    }
  }

  void visit(Value y) {
    const Node& node = y.node();
    if (pieces_.contains(y.id())) {
      join_pieces(y, pieces_.at(y.id()));
    }
    if (of_results_.contains(y.id())) {
      pass_through_whole(y, of_results_.at(y.id()));
    }
    if (!totals_.contains(y.id()) || node.op == Op::Detach) {
      return;
    }
    const Value g = *totals_.at(y.id());
    if (node.op == Op::Custom) {
      pass_through_whole(y, {g});
      return;
    }
    for (std::size_t which = 0; which < (node.op == Op::External ? 1 : node.inputs.size()); ++which) {
      const Value x = y.input(which);
      if (!influenced_[x.id()]) {
        continue;
      }
      if (node.op == Op::Result) {
        accumulate(of_results_.try_emplace(x.id(), x.node().results.size()).first->second[node.numbers[0]],
                   g);
      } else if (node.op == Op::Slice) {
        pieces_[x.id()].emplace_back(y, g);
      } else {
        add(x, input_gradient(y, g, which));
      }
    }
  }

  Graph& graph_;
  NodeId first_;
  /// Whether a change in an input can reach the node through floats.
  std::vector<bool> influenced_;
  std::map<NodeId, std::optional<Value>> totals_;
  std::map<NodeId, Gradients> of_results_;
  std::map<NodeId, std::vector<Piece>> pieces_;
};

}  // namespace

Values backpropagate(const Values& outputs, const Gradients& incoming, const Values& inputs) {
  if (inputs.empty()) {
    return {};
  }
  Sweep sweep(inputs[0].graph(), inputs);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (incoming[index]) {
      sweep.add(outputs[index], *incoming[index]);
    }
  }
  sweep.run();
  Values results;
  std::ranges::transform(inputs, std::back_inserter(results),
                         [&](Value input) { return sweep.total(input); });
  return results;
}

Values gradients(Value output, const Values& inputs) {
  if (!is_float(output.type()) || output.node().count() != 1) {
    fail(ErrorCode::BadInput, "a gradient is of one float, not of {}; take its sum or mean",
         describe(output));
  }
  return backpropagate({output}, {number(output, 1)}, inputs);
}

}  // namespace tape::compiler
