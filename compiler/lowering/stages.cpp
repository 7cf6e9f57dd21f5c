#include "compiler/lowering/stages.h"

#include <algorithm>

#include "compiler/lowering/in_place.h"
#include "compiler/passes/pipeline.h"

namespace tape::compiler {
namespace {

class Stager {
 public:
  Stager(const GraphFunction& function, const FunctionBuffers& frame, std::vector<Buffer>& buffers,
         const PartLowering& lower_part)
      : function_(function),
        graph_(function.graph),
        frame_(frame),
        buffers_(buffers),
        lower_part_(lower_part) {}

  Commands run() {
    assign_stages();
    for (std::size_t index = 0; index < function_.outputs.size(); ++index) {
      const NodeId id = function_.outputs[index].node;
      stages_[stage_of_[id]].results.emplace_back(id, frame_.outputs[index]);
      if (!is_repeated_[id] && !is_resized(id)) {
        stored_.emplace(id, frame_.outputs[index]);
      }
    }
    // A stage asks earlier ones for what it reads, so the last goes first.
    std::vector<Commands> parts(stages_.size());
    for (std::size_t stage = stages_.size(); stage-- > 0;) {
      parts[stage] = commands_of(stage);
    }
    Commands commands;
    for (Commands& part : parts) {
      std::ranges::move(part, std::back_inserter(commands));
    }
    return commands;
  }

 private:
  struct Stage {
    /// Binds of sizes, which need nothing from the device, come first. All other binders come last.
    std::vector<NodeId> opening;
    std::vector<NodeId> closing;
    std::vector<std::pair<NodeId, BufferId>> results;
  };

  /// The size that a Bind is given, unless it is given a tensor's value.
  std::optional<Size> size_given(const Node& node) const {
    const Node& source = graph_.nodes[node.inputs[0]];
    if (node.op != Op::Bind || (source.op != Op::Dimension && source.op != Op::Literal)) {
      return std::nullopt;
    }
    return source.op == Op::Dimension ? source.sizes[0] : Size(source.value.as<std::int64_t>());
  }

  /// Whether it is a result of a branch or a loop that changes shapes.
  bool is_resized(NodeId id) const {
    return graph_.nodes[id].op == Op::Result && graph_.nodes[graph_.nodes[id].inputs[0]].binds();
  }

  void assign_stages() {
    std::map<SymbolId, std::size_t> known_from;
    std::vector<bool> from_weights;
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      std::size_t stage = 0;
      std::ranges::for_each(node.inputs, [&](NodeId input) { stage = std::max(stage, stage_of_[input]); });
      std::ranges::for_each(free_symbols(node),
                            [&](SymbolId symbol) { stage = std::max(stage, known_from[symbol]); });
      if (node.op == Op::Bind && known_from.contains(*node.sizes[0].as_symbol())) {
        // A copy of an earlier Bind, as in a gradient, gives the same value.
        stage = std::max(stage, known_from[*node.sizes[0].as_symbol()]);
      } else if (node.binds()) {
        const bool opens = size_given(node).has_value();
        stages_.resize(std::max(stages_.size(), stage + (opens ? 1 : 2)));
        (opens ? stages_[stage].opening : stages_[stage].closing).push_back(id);
        stage += opens ? 0 : 1;
        std::ranges::for_each(node.sizes,
                              [&](const Size& size) { known_from.emplace(*size.as_symbol(), stage); });
      }
      stage_of_.push_back(stage);
      const bool is_light = node.kind() != OpKind::Buffered && !node.has_results();
      from_weights.push_back(
          is_light && node.op != Op::Input &&
          std::ranges::all_of(node.inputs, [&](NodeId input) { return from_weights[input]; }));
      is_repeated_.push_back(from_weights.back() || node.is_view() || node.is_stored() ||
                             node.op == Op::Bind);
    }
  }

  BufferId new_temporary(const TensorType& type) {
    buffers_.push_back({"", BufferClass::Temporary, type.type, type.shape});
    return static_cast<BufferId>(buffers_.size() - 1);
  }

  const std::vector<BufferId>& carried_buffers(NodeId control) {
    std::vector<BufferId>& carried = carried_[control];
    for (const TensorType& type : std::span(graph_.nodes[control].results).subspan(carried.size())) {
      carried.push_back(new_temporary(type));
    }
    return carried;
  }

  /// A buffer that holds the node's value from the end of `stage` on.
  BufferId buffer_of(NodeId id, std::size_t stage) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::Input || node.op == Op::Variable) {
      return (node.op == Op::Input ? frame_.inputs : frame_.variables)[node.numbers[0]];
    }
    if (is_resized(id)) {
      return carried_buffers(node.inputs[0])[node.numbers[0]];
    }
    if (!is_repeated_[id] && stored_.contains(id)) {
      return stored_.at(id);
    }
    const BufferId buffer = stored_[id] = new_temporary({node.type, node.shape});
    stages_[is_repeated_[id] ? stage : stage_of_[id]].results.emplace_back(id, buffer);
    return buffer;
  }

  Commands commands_of(std::size_t stage) {
    Commands closing;
    for (const NodeId id : stages_[stage].closing) {
      const Node& node = graph_.nodes[id];
      if (node.op == Op::Bind) {
        closing.push_back(
            Command::of(Bind{*node.sizes[0].as_symbol(), buffer_of(node.inputs[0], stage)}, node.location));
      } else {
        add_resizing(id, stage, closing);
      }
    }
    Commands commands;
    for (const NodeId id : stages_[stage].opening) {
      const Node& node = graph_.nodes[id];
      commands.push_back(Command::of(Bind{*node.sizes[0].as_symbol(), {}, *size_given(node)}, node.location));
    }
    std::ranges::move(work_of(stage), std::back_inserter(commands));
    std::ranges::move(closing, std::back_inserter(commands));
    return commands;
  }

  bool is_read_from_memory(NodeId id, std::size_t stage) const {
    return is_resized(id) || (!is_repeated_[id] && stage_of_[id] < stage);
  }

  std::set<NodeId> members_of(const GraphFunction& part, std::size_t stage) const {
    std::set<NodeId> members;
    for (std::vector<NodeId> pending = results_of(part); !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (members.insert(id).second && !is_read_from_memory(id, stage) && graph_.nodes[id].op != Op::Bind) {
        std::ranges::copy(graph_.nodes[id].inputs, std::back_inserter(pending));
      }
    }
    return members;
  }

  /// State changes only in the last stage, so a run that fails before it changes none.
  Commands work_of(std::size_t stage) {
    GraphFunction part{.name = ""};
    FunctionBuffers frame{frame_.inputs, frame_.variables, {}};
    for (const auto& [id, buffer] : stages_[stage].results) {
      part.outputs.push_back({"", id});
      frame.outputs.push_back(buffer);
    }
    if (stage + 1 == stages_.size()) {
      part.updates = function_.updates;
    }
    std::map<NodeId, NodeId> moved;
    for (const NodeId id : members_of(part, stage)) {
      Node node = graph_.nodes[id];
      part.graph.location = node.location;
      if (is_read_from_memory(id, stage)) {
        node = {
            .op = Op::Input, .type = node.type, .shape = node.shape, .numbers = {std::ssize(frame.inputs)}};
        frame.inputs.push_back(buffer_of(id, stage));
      } else if (node.op == Op::Bind) {
        node = {.op = Op::Dimension, .type = node.type, .shape = {}, .sizes = node.sizes};
      } else if (node.op == Op::Data) {
        part.graph.data.push_back(graph_.data[node.numbers[0]]);
        node.numbers[0] = std::ssize(part.graph.data) - 1;
      }
      std::ranges::transform(node.inputs, node.inputs.begin(), [&](NodeId input) { return moved.at(input); });
      moved[id] = part.graph.add(std::move(node)).id();
    }
    std::ranges::for_each(part.outputs, [&](auto& output) { output.node = moved.at(output.node); });
    std::ranges::for_each(part.updates, [&](auto& update) { update.node = moved.at(update.node); });
    return lower_part_(std::move(part), frame);
  }

  /// Binds the node's symbols to the shapes of `values`, and copies those to the buffers that it carries.
  void add_assignment(NodeId control, const std::vector<BufferId>& values, Commands& commands) {
    const Node& node = graph_.nodes[control];
    const std::vector<BufferId>& carried = carried_buffers(control);
    std::set<Size> unset(node.sizes.begin(), node.sizes.end());
    for (std::size_t slot = 0; slot < carried.size(); ++slot) {
      for (std::size_t axis = 0; const Size& size : node.results[slot].shape) {
        if (unset.erase(size) > 0) {
          commands.push_back(
              Command::of(Bind{*size.as_symbol(), {}, buffers_[values[slot]].shape[axis]}, node.location));
        }
        ++axis;
      }
    }
    for (std::size_t slot = 0; slot < carried.size(); ++slot) {
      commands.push_back(copy_command(carried[slot], values[slot], buffers_[carried[slot]], node.location));
    }
  }

  Commands body_of(NodeId control, std::size_t number, const std::vector<BufferId>& arguments) {
    GraphFunction body = run_passes(*graph_.nodes[control].bodies[number]);
    std::vector<BufferId> values;
    for (const GraphFunction::Output& output : body.outputs) {
      values.push_back(new_temporary(body.graph.at(output.node).tensor_type()));
    }
    Commands commands = lower_part_(std::move(body), {arguments, {}, values});
    add_assignment(control, values, commands);
    return commands;
  }

  void add_resizing(NodeId control, std::size_t stage, Commands& commands) {
    const Node& node = graph_.nodes[control];
    std::vector<BufferId> arguments;
    std::ranges::transform(node.inputs, std::back_inserter(arguments),
                           [&](NodeId input) { return buffer_of(input, stage); });
    if (node.op == Op::If) {
      commands.push_back(Command::of(
          If{arguments[0], body_of(control, 0, arguments), body_of(control, 1, arguments)}, node.location));
      return;
    }
    add_assignment(control, arguments, commands);
    std::ranges::copy(carried_buffers(control), arguments.begin());
    commands.push_back(Command::of(While{arguments[0], body_of(control, 0, arguments)}, node.location));
  }

  const GraphFunction& function_;
  const Graph& graph_;
  const FunctionBuffers& frame_;
  std::vector<Buffer>& buffers_;
  const PartLowering& lower_part_;
  std::vector<Stage> stages_ = std::vector<Stage>(1);
  /// By node: the first stage that can use it, and whether each stage that does computes it afresh. Views do
  /// so, and what is made only of weights, which keeps it fused with its user.
  std::vector<std::size_t> stage_of_;
  std::vector<bool> is_repeated_;
  std::map<NodeId, BufferId> stored_;
  std::map<NodeId, std::vector<BufferId>> carried_;
};

}  // namespace

Commands lower_in_stages(const GraphFunction& function, const FunctionBuffers& frame,
                         std::vector<Buffer>& buffers, const PartLowering& lower_part) {
  return Stager(function, frame, buffers, lower_part).run();
}

}  // namespace tape::compiler
