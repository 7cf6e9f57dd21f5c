#include "compiler/passes/autodiff.h"

#include <algorithm>
#include <ranges>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// Up to this many slices of one tensor may each be padded to its size. The cost of that is quadratic.
constexpr std::size_t kMaxPaddedPieces = 8;

/// A slice, and its gradient.
using Piece = std::pair<Value, Value>;

/// The one axis along which a slice takes a run of its input, if it takes all of the others.
std::optional<std::int64_t> axis_of_run(Value slice) {
  const Sizes& whole = slice.input().shape();
  const std::int64_t axis = std::ranges::mismatch(slice.shape(), whole).in1 - slice.shape().begin();
  const bool is_run = axis < slice.rank() && slice.node().numbers == Axes(slice.rank(), 1) &&
                      with_size(slice.node().sizes, axis, 0) == Sizes(slice.rank(), 0) &&
                      with_size(slice.shape(), axis, whole[axis]) == whole;
  return is_run ? std::optional(axis) : std::nullopt;
}

/// The gradients of runs side by side, with zeros in the gaps.
class Tiling {
 public:
  Tiling(Value x, std::int64_t axis) : x_(x), axis_(axis) {}

  /// Takes a piece if it starts after those that it has.
  bool take(const Piece& piece) {
    const Size& start = piece.first.node().sizes[axis_];
    if (!known_at_most(end_, start)) {
      return false;
    }
    fill_to(start);
    parts_.push_back(piece.second);
    end_ = start + piece.first.shape()[axis_];
    return true;
  }

  /// Whether the pieces so far cover the axis exactly, as the parts of a split do.
  bool is_exact() const { return !has_gaps_ && end_ == x_.shape()[axis_]; }

  Value whole() {
    fill_to(x_.shape()[axis_]);
    return concat(parts_, axis_);
  }

 private:
  void fill_to(const Size& position) {
    if (position != end_) {
      parts_.push_back(zeros(x_.graph(), {x_.type(), with_size(x_.shape(), axis_, position - end_)}));
      has_gaps_ = true;
    }
  }

  Value x_;
  std::int64_t axis_;
  Values parts_;
  Size end_ = 0;
  bool has_gaps_ = false;
};

/// Puts runs along one axis in as few tilings as their overlaps allow.
std::vector<Tiling> tilings_of(Value x, std::int64_t axis, std::vector<Piece> runs) {
  std::ranges::stable_sort(runs, {}, [&](const Piece& piece) { return piece.first.node().sizes[axis]; });
  std::vector<Tiling> tilings;
  for (const Piece& run : runs) {
    if (std::ranges::none_of(tilings, [&](Tiling& tiling) { return tiling.take(run); })) {
      tilings.emplace_back(x, axis).take(run);
    }
  }
  return tilings;
}

/// Visits the nodes between the inputs and the outputs, and no others, from the last to the first.
class Sweep {
 public:
  Sweep(const Values& outputs, const Values& inputs, const std::set<NodeId>& stops)
      : graph_(inputs[0].graph()), stops_(stops) {
    for (const Value input : inputs) {
      if (!is_float(input.type())) {
        fail(ErrorCode::BadInput, "a gradient needs floats to vary, not {}", describe(input));
      }
      influenced_.insert(input.id());
    }
    for (const NodeId id : upstream_of(outputs, *influenced_.begin())) {
      if (is_passable(id) && std::ranges::any_of(graph_.nodes[id].inputs,
                                                 [&](NodeId input) { return influenced_.contains(input); })) {
        influenced_.insert(id);
      }
    }
  }

  void add(Value x, Value gradient) {
    if (influenced_.contains(x.id())) {
      accumulate(totals_[x.id()], broadcast_to(gradient, x.shape()));
    }
  }

  void run() {
    const LocationId caller = graph_.location;
    for (const NodeId id : std::views::reverse(influenced_)) {
      graph_.location = graph_.nodes[id].location;
      visit(graph_.at(id));
    }
    graph_.location = caller;
  }

  std::optional<Value> total(Value x) { return totals_[x.id()]; }

 private:
  static void accumulate(std::optional<Value>& total, Value part) { total = total ? *total + part : part; }

  bool is_passable(NodeId id) const {
    const Node& node = graph_.nodes[id];
    return (is_float(node.type) || node.has_results()) && node.op != Op::Detach && !stops_.contains(id);
  }

  std::set<NodeId> upstream_of(const Values& outputs, NodeId first) const {
    std::set<NodeId> found;
    for (std::vector<NodeId> pending = ids_of(outputs); !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (id >= first && found.insert(id).second && is_passable(id)) {
        std::ranges::copy(graph_.nodes[id].inputs, std::back_inserter(pending));
      }
    }
    return found;
  }

  void join_pieces(Value x, const std::vector<Piece>& pieces) {
    std::map<std::optional<std::int64_t>, std::vector<Piece>> by_axis;
    for (const Piece& piece : pieces) {
      by_axis[axis_of_run(piece.first)].push_back(piece);
    }
    for (const auto& [axis, runs] : by_axis) {
      std::vector<Tiling> tilings = axis ? tilings_of(x, *axis, runs) : std::vector<Tiling>();
      if (axis && (runs.size() > kMaxPaddedPieces || (tilings.size() == 1 && tilings[0].is_exact()))) {
        std::ranges::for_each(tilings, [&](Tiling& tiling) { add(x, tiling.whole()); });
        continue;
      }
      for (const auto& [slice, gradient] : runs) {
        add(x, input_gradient(slice, gradient, 0));
      }
    }
  }

  /// All the parts at once, since each starts where the last one ends.
  void split_among_parts(Value y, Value g) {
    const std::int64_t axis = y.node().numbers[0];
    Size start = 0;
    for (const Value part : y.inputs()) {
      if (influenced_.contains(part.id())) {
        add(part, narrow(g, axis, start, part.shape()[axis]));
      }
      start = start + part.shape()[axis];
    }
  }

  void pass_through_whole(Value y, const Gradients& incoming) {
    std::vector<bool> wanted;
    for (const NodeId input : y.node().inputs) {
      wanted.push_back(influenced_.contains(input));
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
    if (!totals_.contains(y.id()) || !is_passable(y.id())) {
      return;
    }
    const Value g = *totals_.at(y.id());
    if (node.op == Op::Custom) {
      pass_through_whole(y, {g});
      return;
    }
    if (node.op == Op::Concat) {
      split_among_parts(y, g);
      return;
    }
    const bool is_its_first_input = node.op == Op::External || node.op == Op::Copy;
    for (std::size_t which = 0; which < (is_its_first_input ? 1 : node.inputs.size()); ++which) {
      const Value x = y.input(which);
      if (!influenced_.contains(x.id())) {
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
  const std::set<NodeId>& stops_;
  /// The inputs, and the nodes through whose floats a change in one can reach an output.
  std::set<NodeId> influenced_;
  std::map<NodeId, std::optional<Value>> totals_;
  std::map<NodeId, Gradients> of_results_;
  std::map<NodeId, std::vector<Piece>> pieces_;
};

Gradients swept(const Values& outputs, const Gradients& incoming, const Values& inputs,
                const std::set<NodeId>& stops) {
  if (inputs.empty()) {
    return {};
  }
  Sweep sweep(outputs, inputs, stops);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (incoming[index]) {
      sweep.add(outputs[index], *incoming[index]);
    }
  }
  sweep.run();
  Gradients results;
  std::ranges::transform(inputs, std::back_inserter(results),
                         [&](Value input) { return sweep.total(input); });
  return results;
}

Values or_zeros(const Gradients& found, const Values& inputs) {
  Values results;
  for (const std::optional<Value>& gradient : found) {
    const Value input = inputs[results.size()];
    results.push_back(gradient ? *gradient : zeros(input.graph(), input.tensor_type()));
  }
  return results;
}

}  // namespace

Values backpropagate(const Values& outputs, const Gradients& incoming, const Values& inputs) {
  return or_zeros(swept(outputs, incoming, inputs, {}), inputs);
}

Gradients partial_gradients(Value output, const Values& inputs, const std::set<NodeId>& stops) {
  if (!is_float(output.type()) || output.node().count() != 1) {
    fail(ErrorCode::BadInput, "a gradient is of one float, not of {}; take its sum or mean",
         describe(output));
  }
  return swept({output}, {number(output, 1)}, inputs, stops);
}

Values gradients(Value output, const Values& inputs) {
  return or_zeros(partial_gradients(output, inputs, {}), inputs);
}

}  // namespace tape::compiler
