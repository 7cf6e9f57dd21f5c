#include "compiler/lowering/lowering.h"

#include "compiler/lowering/early_collectives.h"
#include "compiler/lowering/epilogues.h"
#include "compiler/lowering/fusion.h"
#include "compiler/lowering/in_place.h"
#include "compiler/lowering/stages.h"
#include "compiler/passes/pipeline.h"

namespace tape::compiler {
namespace {

/// To the body of a loop or a branch, the carried values are state.
GraphFunction carrying_as_state(GraphFunction body) {
  const std::int64_t carried = std::ssize(body.outputs);
  for (Node& node : body.graph.nodes) {
    if (node.op == Op::Input && node.numbers[0] < carried) {
      node.op = Op::Variable;
    } else if (node.op == Op::Input) {
      node.numbers[0] -= carried;
    }
  }
  for (const GraphFunction::Output& output : body.outputs) {
    body.updates.push_back({body.updates.size(), output.node});
  }
  body.outputs.clear();
  return body;
}

class Lowering {
 public:
  Lowering(GraphFunction function, const FunctionBuffers& frame, std::vector<Buffer>& buffers, bool fuse)
      : function_(std::move(function)), frame_(frame), buffers_(buffers), fuse_(fuse) {}

  Commands run() {
    const auto first_own = static_cast<BufferId>(buffers_.size());
    const Roots roots = choose_roots(function_, fuse_);
    Overwrites overwrites{
        .updates = {}, .seeds = {}, .outputs = {frame_.outputs.begin(), frame_.outputs.end()}};
    for (std::size_t index = 0; index < frame_.outputs.size(); ++index) {
      assigned_[function_.outputs[index].node] = frame_.outputs[index];
    }
    Commands commands = fuse_roots(function_, roots, fuse_);
    for (Command& command : commands) {
      rename_buffers(command, [&](NodeId node) { return buffer_of(node); });
    }
    for (const auto& [result, seed] : roots.seeds) {
      overwrites.seeds.emplace(assigned_.at(result), buffer_of(seed));
    }
    for (const GraphFunction::Update& update : function_.updates) {
      overwrites.updates.emplace(frame_.variables[update.variable], assigned_.at(update.node));
    }
    commands = update_in_place(std::move(commands), overwrites, buffers_);
    for (Command& command : commands) {
      lower_bodies(command);
    }
    if (fuse_) {
      commands = attach_epilogues(std::move(commands), buffers_, first_own);
      overwrite_products(commands, buffers_, first_own);
    }
    return with_early_collectives(std::move(commands), buffers_);
  }

 private:
  BufferId buffer_of(NodeId id) {
    const Node& node = function_.graph.nodes[id];
    if (node.op == Op::Input || node.op == Op::Variable) {
      return (node.op == Op::Input ? frame_.inputs : frame_.variables)[node.numbers[0]];
    }
    if (assigned_.try_emplace(id, buffers_.size()).second) {
      buffers_.push_back(node.op == Op::Data ? Buffer{"",
                                                      BufferClass::Constant,
                                                      node.type,
                                                      node.shape,
                                                      {FillKind::Data, function_.graph.data[node.numbers[0]]}}
                                             : Buffer{"", BufferClass::Temporary, node.type, node.shape});
    }
    return assigned_.at(id);
  }

  void lower_bodies(Command& command) {
    for (std::size_t number = 0; Commands * commands : bodies_of(command.operation)) {
      const Call call = std::get<Call>(commands->front().operation);
      const GraphFunction& body = *function_.graph.nodes[call.function].bodies[number++];
      *commands =
          is_control(command.operation)
              ? lower(run_passes(carrying_as_state(body)), {call.inputs, call.outputs, {}}, buffers_, fuse_)
              : lower(run_passes(body), {call.inputs, {}, call.outputs}, buffers_, fuse_);
    }
    command.accesses = accesses_of(command.operation);
  }

  GraphFunction function_;
  const FunctionBuffers& frame_;
  std::vector<Buffer>& buffers_;
  bool fuse_;
  std::map<NodeId, BufferId> assigned_;
};

}  // namespace

Commands lower(GraphFunction function, const FunctionBuffers& frame, std::vector<Buffer>& buffers,
               bool fuse) {
  if (std::ranges::any_of(function.graph.nodes, &Node::binds)) {
    return lower_in_stages(function, frame, buffers, [&](GraphFunction part, const FunctionBuffers& own) {
      return lower(std::move(part), own, buffers, fuse);
    });
  }
  return Lowering(std::move(function), frame, buffers, fuse).run();
}

}  // namespace tape::compiler
