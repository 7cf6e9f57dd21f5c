#include "compiler/lowering/whole_commands.h"

#include <algorithm>
#include <numeric>

#include "compiler/composites/rules.h"
#include "compiler/lowering/position.h"
#include "ops/definitions/composites/layers/convolution.h"

namespace tape::compiler {
namespace {

/// Whether a library can read a view where it lies.
using Suits = std::function<bool(const View&)>;

bool suits_blas(const View& view) {
  const auto lines_along = [&](std::size_t fast, std::size_t slow) {
    return (view.shape[fast] == 1 || view.strides[fast] == 1) &&
           (view.shape[slow] == 1 || known_at_most(view.shape[fast], view.strides[slow]));
  };
  return known_at_most(0, view.strides[0]) && (lines_along(2, 1) || lines_along(1, 2));
}

Sizes as_batch(const Sizes& shape) {
  return {product_of(std::span(shape).first(shape.size() - 2)), shape.end()[-2], shape.back()};
}

class CommandMaker {
 public:
  CommandMaker(Graph& graph, NodeId id, Roots& roots)
      : graph_(graph), id_(id), node_(graph.nodes[id]), roots_(roots), results_(node_.results.size()) {
    std::iota(results_.begin(), results_.end(), id + 1);
  }

  void run() {
    if (node_.op == Op::Scatter && node_.inputs.size() == 3) {
      roots_.seeds.emplace(id_, whole(node_.inputs[2]));
    } else if (node_.op == Op::Call) {
      roots_.commands.emplace(id_, Call{static_cast<FunctionId>(node_.numbers[0]), node_.inputs, {id_}});
    } else if (node_.op == Op::Matmul) {
      const auto matrices = [&](NodeId input) {
        return operand(input, as_batch(graph_.nodes[input].shape), suits_blas);
      };
      roots_.commands.emplace(id_, Matmul{matrices(node_.inputs[0]), matrices(node_.inputs[1]),
                                          View::dense(id_, as_batch(node_.shape))});
    } else if (node_.has_results()) {
      roots_.commands.emplace(id_, node_.op == Op::Composite ? composite() : control());
    }
  }

 private:
  NodeId in_memory(NodeId id) {
    roots_.is_root[id] = !graph_.nodes[id].is_stored();
    return id;
  }

  NodeId whole(NodeId id) { return in_memory(under_reshapes(graph_, id)); }

  View operand(NodeId id, const Sizes& shape, const Suits& suits) {
    Position position{shape, {}};
    for (std::uint32_t axis = 0; axis < shape.size(); ++axis) {
      position.axes.push_back(Affine::of({false, axis, shape[axis]}));
    }
    bool affine = true;
    const Divider give_up = [&](const Affine&, const Size&, const Size&, const std::optional<AxisSplit>&) {
      affine = false;
      return Division{};
    };
    View view{id, 0, shape, Sizes(shape.size(), 0)};
    for (const Node* node = &graph_.nodes[id]; node->is_view() && !roots_.is_root[view.buffer];
         node = &graph_.nodes[view.buffer]) {
      view.buffer = node->inputs[0];
      position = through_view(*node, graph_.nodes[view.buffer].shape, position, give_up);
    }
    const Affine flat = position.flat();
    view.offset = flat.constant;
    for (const auto& [coordinate, stride] : flat.terms) {
      view.strides[coordinate.number] = stride;
    }
    if (!affine || !suits(view)) {
      view = View::dense(under_reshapes(graph_, id), shape);
    }
    in_memory(view.buffer);
    return view;
  }

  Commands stand_in(std::vector<BufferId> inputs) const {
    return {Command::of(Call{id_, std::move(inputs), results_}, node_.location)};
  }

  /// Node `id` in the fallback, as the same views of the input that stands for `buffer`.
  Value shown(NodeId id, NodeId buffer, Value input) const {
    if (id == buffer) {
      return input;
    }
    Node view = graph_.nodes[id];
    view.inputs = {shown(view.inputs[0], buffer, input).id()};
    return input.graph().add(std::move(view));
  }

  Operation composite() {
    Composite result{std::string(node_.name), {}, {}, node_.attributes, {}};
    const InputLayout layout = find_definition(node_.name)->layout;
    GraphFunction fallback{.name = ""};
    fallback.graph.location = node_.location;
    std::vector<BufferId> buffers;
    Values inputs;
    for (const NodeId input : node_.inputs) {
      result.inputs.push_back(operand(input, graph_.nodes[input].shape,
                                      [&](const View& view) { return has_layout(view, layout); }));
      const Node& stored = graph_.nodes[result.inputs.back().buffer];
      const Value parameter = fallback.graph.add(
          {.op = Op::Input, .type = stored.type, .shape = stored.shape, .numbers = {std::ssize(buffers)}});
      inputs.push_back(shown(input, buffers.emplace_back(result.inputs.back().buffer), parameter));
    }
    const Values outputs = decomposed_composite(node_, inputs);
    for (std::size_t index = 0; index < results_.size(); ++index) {
      result.outputs.push_back(View::dense(results_[index], node_.results[index].shape));
      fallback.outputs.push_back({"", outputs[index].id()});
    }
    node_.bodies = {std::make_shared<const GraphFunction>(std::move(fallback))};
    result.fallback = stand_in(std::move(buffers));
    return result;
  }

  Operation control() {
    std::vector<BufferId> captured;
    for (std::size_t index = 0; index < node_.inputs.size(); ++index) {
      if (index < results_.size()) {
        roots_.seeds.emplace(results_[index], whole(node_.inputs[index]));
      } else {
        captured.push_back(whole(node_.inputs[index]));
      }
    }
    if (node_.op == Op::If) {
      return If{results_[0], stand_in(captured), stand_in(captured)};
    }
    return While{results_[0], stand_in(captured)};
  }

  Graph& graph_;
  NodeId id_;
  Node& node_;
  Roots& roots_;
  std::vector<BufferId> results_;
};

/// For example, an attention that is not differentiated need not write its logsumexp.
void drop_unused_results(Graph& graph) {
  std::map<NodeId, std::size_t> needed;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::Result) {
      needed[node.inputs[0]] = std::max<std::size_t>(needed[node.inputs[0]], node.numbers[0] + 1);
    }
  }
  for (const auto& [id, count] : needed) {
    Node& node = graph.nodes[id];
    if (node.op == Op::Composite) {
      node.results.resize(
          std::max(count, node.results.size() - find_definition(node.name)->optional_results));
    }
  }
}

/// Tensor cores cannot copy less than four bytes of a pixel at a time, so an odd number of narrow channels,
/// as in an RGB image, gets one more of zeros.
void even_out_channels(Graph& graph, Node& convolution) {
  for (NodeId& input : convolution.inputs) {
    const Value value = graph.at(input);
    const Size& channels = value.shape()[3];
    if (is_narrow_float(value.type()) && channels.is_constant() && channels.constant() % 2 == 1 &&
        ConvolutionSettings::of(convolution.attributes).groups == 1) {
      input = pad(value, Sizes(4, 0), Axes(4, 1), with_size(value.shape(), 3, channels + 1),
                  Scalar::of(value.type(), 0))
                  .id();
    }
  }
}

}  // namespace

NodeId under_reshapes(const Graph& graph, NodeId id) {
  while (graph.nodes[id].op == Op::Reshape) {
    id = graph.nodes[id].inputs[0];
  }
  return id;
}

GraphFunction with_command_buffers(GraphFunction function) {
  drop_unused_results(function.graph);
  return rewritten(function, [](Graph& graph, Node node) {
    if (node.op == Op::Result) {
      return graph.at(node.inputs[0] + 1 + node.numbers[0]);
    }
    if (node.op == Op::Composite && node.name == kConvolution) {
      even_out_channels(graph, node);
    }
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      // A call takes buffers of exactly its shapes. Other users of a literal are better off with the number.
      const Node& argument = graph.nodes[node.inputs[index]];
      const bool takes_whole =
          node.op == Op::If || node.op == Op::While || (node.op == Op::Scatter && index == 2);
      if (!argument.is_stored() && (node.op == Op::Call || (takes_whole && argument.inputs.empty()))) {
        node.inputs[index] = graph.add({Op::Copy, argument.type, argument.shape, {node.inputs[index]}}).id();
      }
    }
    return node.has_results() ? add_with_results(graph, std::move(node))[0].input()
                              : graph.add(std::move(node));
  });
}

void add_whole_command(Graph& graph, NodeId id, Roots& roots) { CommandMaker(graph, id, roots).run(); }

}  // namespace tape::compiler
