#include "compiler/compile.h"

#include <algorithm>
#include <utility>

#include "compiler/lowering/epilogues.h"
#include "compiler/lowering/fusion.h"
#include "compiler/lowering/in_place.h"
#include "compiler/passes/composites.h"
#include "compiler/passes/simplify.h"
#include "ops/weights.h"

namespace tape::compiler {
namespace {

/// Follows each checked index back to the inputs that it is made of.
void note_index_limits(GraphFunction& function) {
  std::vector<std::optional<Size>> limits(function.graph.nodes.size());
  const auto tighten = [](std::optional<Size>& limit, const Size& size) {
    limit = minimum(limit.value_or(size), size);
  };
  for (std::size_t id = limits.size(); id-- > 0;) {
    const Node& node = function.graph.nodes[id];
    std::optional<Size>& limit = limits[id];
    if (node.op == Op::Check) {
      tighten(limit, node.sizes[0]);
    }
    if (limit && is_integer(node.type)) {
      if (node.op == Op::Input) {
        tighten(function.inputs[node.numbers[0]].index_limit, *limit);
      }
      std::ranges::for_each(node.inputs, [&](NodeId input) { tighten(limits[input], *limit); });
    }
  }
}

class TapeBuilder {
 public:
  TapeBuilder(const Model& model, const CompileOptions& options) : options_(options) {
    tape_.symbols = model.symbols;
    tape_.locations = model.locations;
    tape_.buffers = model.variables;
    const NamedTensors weights = match_weights(tape_.buffers, options.weights);
    for (Buffer& variable : tape_.buffers) {
      variable.storage = BufferClass::Constant;
      if (weights.contains(variable.name)) {
        variable.fill = {FillKind::Data, weights.at(variable.name)};
      }
      if (variable.parameter && !options.embed_weights) {
        variable.fill = {};
      }
    }
  }

  void add(const GraphFunction& source) {
    GraphFunction function = simplify(decompose(simplify(source)));
    note_index_limits(function);
    std::vector<Buffer> outputs;
    for (const GraphFunction::Output& output : function.outputs) {
      const Node& node = function.graph.nodes[output.node];
      outputs.push_back({output.name, BufferClass::Output, node.type, node.shape});
    }
    const Roots roots = choose_roots(function, options_.fuse);
    Function result{function.name,
                    {},
                    {},
                    function.graph.requirements,
                    fuse_roots(function, roots, options_.fuse),
                    function.internal,
                    function.kernel};

    node_buffers_.clear();
    for (const Buffer& input : function.inputs) {
      result.inputs.push_back(add_buffer(input));
    }
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      result.outputs.push_back(node_buffers_[function.outputs[index].node] = add_buffer(outputs[index]));
    }
    for (Command& command : result.commands) {
      rename_buffers(command, [&](NodeId node) { return buffer_of(node, function.graph, result); });
    }
    std::vector<StateUpdate> updates;
    for (const GraphFunction::Update& update : function.updates) {
      tape_.buffers[update.variable].storage = BufferClass::State;
      updates.push_back({static_cast<BufferId>(update.variable), node_buffers_.at(update.node)});
    }
    result.commands = update_in_place(std::move(result.commands), updates, tape_.buffers);
    if (options_.fuse) {
      result.commands = attach_epilogues(std::move(result.commands), tape_.buffers);
    }
    tape_.functions.push_back(std::move(result));
  }

  Tape finish() {
    drop_unused_temporaries();
    drop_unused_locations();
    return std::move(tape_);
  }

 private:
  BufferId add_buffer(Buffer buffer) {
    tape_.buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(tape_.buffers.size() - 1);
  }

  BufferId buffer_of(NodeId id, const Graph& graph, const Function& function) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::Input || node.op == Op::Variable) {
      return node.op == Op::Input ? function.inputs[node.numbers[0]] : static_cast<BufferId>(node.numbers[0]);
    }
    if (!node_buffers_.contains(id)) {
      node_buffers_[id] =
          add_buffer(node.op == Op::Data ? Buffer{"",
                                                  BufferClass::Constant,
                                                  node.type,
                                                  node.shape,
                                                  {FillKind::Data, graph.data[node.numbers[0]]}}
                                         : Buffer{"", BufferClass::Temporary, node.type, node.shape});
    }
    return node_buffers_[id];
  }

  void drop_unused_temporaries() {
    std::vector<bool> written(tape_.buffers.size());
    for (const Function& function : tape_.functions) {
      for (const Command& command : function.commands) {
        std::ranges::for_each(command.accesses.writes, [&](BufferId id) { written[id] = true; });
      }
    }
    std::vector<BufferId> numbers;
    std::vector<Buffer> all = std::exchange(tape_.buffers, {});
    for (Buffer& buffer : all) {
      const bool kept = buffer.storage != BufferClass::Temporary || written[numbers.size()];
      numbers.push_back(kept ? add_buffer(std::move(buffer)) : 0);
    }
    const auto renumber = [&](BufferId id) { return numbers[id]; };
    for (Function& function : tape_.functions) {
      std::ranges::transform(function.inputs, function.inputs.begin(), renumber);
      std::ranges::transform(function.outputs, function.outputs.begin(), renumber);
      std::ranges::for_each(function.commands, [&](Command& command) { rename_buffers(command, renumber); });
    }
  }

  void drop_unused_locations() {
    const std::vector<Location> all = std::exchange(tape_.locations, {});
    std::map<std::uint64_t, LocationId> numbers;
    const auto renumber = [&](std::uint64_t id) {
      if (numbers.try_emplace(id, tape_.locations.size()).second) {
        tape_.locations.push_back(all[id]);
      }
      return numbers[id];
    };
    for (Function& function : tape_.functions) {
      for (Requirement& requirement : function.requirements) {
        requirement.location = renumber(requirement.location);
      }
      for (Command& command : function.commands) {
        command.location = renumber(command.location);
        for (Kernel* kernel : kernels_of(command.operation)) {
          for (Instruction& instruction : kernel->code) {
            instruction.immediate =
                instruction.opcode == Opcode::Check ? renumber(instruction.immediate) : instruction.immediate;
          }
        }
      }
    }
  }

  const CompileOptions& options_;
  Tape tape_;
  std::map<NodeId, BufferId> node_buffers_;
};

}  // namespace

Tape compile(const Model& model, const CompileOptions& options) {
  TapeBuilder builder(model, options);
  for (const GraphFunction& function : model.functions) {
    builder.add(function);
  }
  return builder.finish();
}

}  // namespace tape::compiler
