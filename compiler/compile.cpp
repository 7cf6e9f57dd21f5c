#include "compiler/compile.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/tensor_files/safetensors.h"
#include "compiler/graph/effects.h"
#include "compiler/lowering/lowering.h"
#include "compiler/passes/ranks.h"
#include "compiler/quantised/quantize_model.h"
#include "ops/adapters.h"
#include "ops/collectives/twins.h"

namespace tape::compiler {
namespace {

/// Whether a limit on the node's elements is one on those of its inputs. A limit of 1 may come from a
/// condition, which is then taken to ask for probabilities.
bool passes_limit_on(const Node& node, const Size& limit) {
  const bool keeps_values = node.op == Op::Input || node.op == Op::Cast || node.is_view();
  return is_integer(node.type) || (limit == 1 && (node.type == DType::Bool || keeps_values));
}

/// Follows each checked value back to the inputs that it is made of.
void note_index_limits(const Graph& graph, std::vector<Buffer>& inputs) {
  std::vector<std::optional<Size>> limits(graph.nodes.size());
  const auto tighten = [](std::optional<Size>& limit, const Size& size) {
    limit = minimum(limit.value_or(size), size);
  };
  // A limit that can reach no input is left out, since the minimum of many may be too long an expression.
  std::vector<bool> from_integer_input;
  for (const Node& node : graph.nodes) {
    const bool inherits =
        std::ranges::any_of(node.inputs, [&](NodeId id) -> bool { return from_integer_input[id]; });
    from_integer_input.push_back(is_integer(node.type) && (inherits || node.op == Op::Input));
  }
  const auto pass_to = [&](std::size_t id, const Size& size) {
    if (size == 1 || from_integer_input[id]) {
      tighten(limits[id], size);
    }
  };
  for (std::size_t id = limits.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::Check) {
      pass_to(id, node.sizes[0]);
    }
    if (const std::optional<Size>& limit = limits[id]; limit && passes_limit_on(node, *limit)) {
      if (node.op == Op::Input) {
        tighten(inputs[node.numbers[0]].index_limit, *limit);
      }
      std::ranges::for_each(node.inputs, [&](NodeId input) { pass_to(input, *limit); });
    }
  }
}

void renumber_locations(Commands& commands, const std::function<LocationId(std::uint64_t)>& renumber) {
  for (Command& command : commands) {
    command.location = renumber(command.location);
    for (Kernel* kernel : kernels_of(command.operation)) {
      for (Instruction& instruction : kernel->code) {
        instruction.immediate =
            instruction.opcode == Opcode::Check ? renumber(instruction.immediate) : instruction.immediate;
      }
    }
    for (Commands* body : bodies_of(command.operation)) {
      renumber_locations(*body, renumber);
    }
  }
}

class TapeBuilder {
 public:
  TapeBuilder(const Model& model, const CompileOptions& options)
      : options_(options), variables_(model.variables.size()) {
    std::iota(variables_.begin(), variables_.end(), 0);
    tape_.symbols = model.symbols;
    tape_.locations = model.locations;
    tape_.buffers = model.variables;
    tape_.metadata = model.metadata;
    if (const auto table = options.weights_metadata.find(kTableKey);
        table != options.weights_metadata.end()) {
      tape_.metadata.insert(*table);
    }
    NamedTensors weights = match_weights(tape_, options.weights, options.matching);
    note_adapter_prefix(tape_, options.weights);
    std::ranges::for_each(training_state_of(tape_), [&](const std::string& name) { weights.erase(name); });
    for (Buffer& variable : tape_.buffers) {
      variable.storage = BufferClass::Constant;
      if (weights.contains(variable.name)) {
        variable.fill = {FillKind::Data, weights.at(variable.name)};
      }
      if (variable.parameter && !options.embed_weights &&
          (weights.contains(variable.name) || !adapted_layer(variable.name))) {
        variable.fill = {};
      }
    }
  }

  void add(const GraphFunction& source) {
    GraphFunction function =
        run_passes(has_collectives(source) ? on_one_rank(source) : source, options_.passes);
    note_index_limits(function.graph, function.inputs);
    // The passes drop the check of an index that selects nothing, and the reference does not.
    note_index_limits(source.graph, function.inputs);
    FunctionBuffers frame{{}, variables_, {}};
    for (const Buffer& input : function.inputs) {
      frame.inputs.push_back(add_buffer(input));
    }
    for (const GraphFunction::Output& output : function.outputs) {
      const Node& node = function.graph.nodes[output.node];
      if (output.name != kEffectsName) {
        frame.outputs.push_back(add_buffer({output.name, BufferClass::Output, node.type, node.shape}));
      }
    }
    add_lowered(function, frame);
  }

  /// Adds the form of function `id` that an engine with ranks runs, or that is run only if it is asked for.
  void add_twin(const GraphFunction& source, FunctionId id, bool stands_in) {
    GraphFunction twin = run_passes(across_ranks(source, tape_.symbols), options_.passes);
    twin.name += kTwinSuffix;
    twin.internal = true;
    add_lowered(twin, {tape_.functions[id].inputs, variables_, tape_.functions[id].outputs});
    tape_.functions.back().stands_for = stands_in ? std::optional(id) : std::nullopt;
  }

  Tape finish() {
    drop_unused_buffers();
    drop_unused_locations();
    return std::move(tape_);
  }

 private:
  void add_lowered(const GraphFunction& function, const FunctionBuffers& frame) {
    for (const GraphFunction::Update& update : function.updates) {
      tape_.buffers[update.variable].storage = BufferClass::State;
    }
    FunctionBuffers with_effects = frame;
    if (!function.outputs.empty() && function.outputs.back().name == kEffectsName) {
      with_effects.outputs.push_back(add_buffer({"", BufferClass::Temporary, DType::I64, {}}));
    }
    tape_.functions.push_back({function.name, frame.inputs, frame.outputs, function.graph.requirements,
                               lower(function, with_effects, tape_.buffers, options_.fuse), function.internal,
                               function.kernel});
  }

  BufferId add_buffer(Buffer buffer) {
    tape_.buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(tape_.buffers.size() - 1);
  }

  /// The random stream's tensors are made for every loop, in case it draws.
  void drop_unused_buffers() {
    std::vector<bool> used(tape_.buffers.size());
    for (const Function& function : tape_.functions) {
      for (const Command& command : function.commands) {
        std::ranges::for_each(command.accesses.reads, [&](BufferId id) { used[id] = true; });
        std::ranges::for_each(command.accesses.writes, [&](BufferId id) { used[id] = true; });
      }
    }
    std::vector<BufferId> numbers;
    std::vector<Buffer> all = std::exchange(tape_.buffers, {});
    for (Buffer& buffer : all) {
      const bool kept = used[numbers.size()] ||
                        !(buffer.name.empty() || buffer.name == kSeedName || buffer.name == kCounterName);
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
      renumber_locations(function.commands, renumber);
    }
  }

  const CompileOptions& options_;
  Tape tape_;
  std::vector<BufferId> variables_;
};

}  // namespace

Tape compile(const Model& traced, const CompileOptions& options) {
  const Model model = quantize_model(traced, options.quantize, options.weights);
  TapeBuilder builder(model, options);
  for (const GraphFunction& function : model.functions) {
    builder.add(function);
  }
  for (FunctionId id = 0; id < model.functions.size(); ++id) {
    const GraphFunction& function = model.functions[id];
    // `tape train` evaluates on all ranks together, whereas a host may do so on only one.
    if (!function.internal &&
        (joins_ranks(function) || (function.name == "evaluate" && has_collectives(function)))) {
      builder.add_twin(function, id, joins_ranks(function));
    }
  }
  return builder.finish();
}

}  // namespace tape::compiler
