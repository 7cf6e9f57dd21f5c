#include "vm/running/expansion.h"

#include <algorithm>
#include <utility>

#include "ops/codegen/float_bits.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/definitions/composites/collectives.h"
#include "vm/planning/symbols.h"
#include "vm/validation/validator.h"

namespace tape {
namespace {

class Expander {
 public:
  Expander(const Engine& engine, const Tape& tape, const SymbolValues& symbols, const ExpansionRules& rules)
      : engine_(engine), tape_(tape), symbols_(symbols), rules_(rules) {}

  Expansion run(FunctionId function) {
    result_.buffers = tape_.buffers;
    const Function& chosen = function_to_run(engine_, tape_, function);
    if (!computed_symbols(chosen.commands).empty()) {
      fail(ErrorCode::BadInput, "{} has sizes that only a run computes, so it cannot be prepared as a whole",
           chosen.name);
    }
    result_.commands = expanded(chosen.commands);
    result_.uses.resize(result_.buffers.size());
    count_uses(result_.commands);
    std::ranges::for_each(result_.buffers, [](Buffer& buffer) { buffer.type = device_type(buffer.type); });
    return std::move(result_);
  }

 private:
  void count_uses(const Commands& commands) {
    for (const Command& command : commands) {
      for (const Commands* body : bodies_of(command.operation)) {
        count_uses(*body);
      }
      std::vector<BufferId> named;
      std::ranges::set_union(command.accesses.reads, command.accesses.writes, std::back_inserter(named));
      for (const BufferId id : named) {
        result_.uses[id] += is_control(command.operation) ? 0 : 1;
      }
    }
  }

  Commands expanded(const Commands& commands) {
    Commands result;
    for (Command command : commands) {
      with_context(to_string(tape_.locations[command.location]),
                   [&] { check_sizes(command, tape_, symbols_); });

      result_.can_fault = result_.can_fault || can_fault(command.operation);
      for (Kernel* kernel : kernels_of(command.operation)) {
        lower_float_bits(*kernel);
        for (Instruction& instruction : kernel->code) {
          if (instruction.opcode == Opcode::Check) {
            instruction.immediate = rules_.site_of(static_cast<LocationId>(instruction.immediate));
          }
        }
      }
      if (auto* composite = std::get_if<Composite>(&command.operation)) {
        std::ranges::move(expanded(std::move(*composite), command.location), std::back_inserter(result));
        continue;
      }
      for (Commands* body : bodies_of(command.operation)) {
        *body = expanded(*body);
      }
      auto* call = std::get_if<Call>(&command.operation);
      if (call != nullptr && !runs_as_user_kernel(*call)) {
        std::ranges::move(expanded(*call), std::back_inserter(result));
      } else {
        command.accesses = accesses_of(command.operation);
        result.push_back(std::move(command));
      }
    }
    return result;
  }

  Commands expanded(Composite composite, LocationId location) {
    const Commands fallback = std::exchange(composite.fallback, {});
    const OpDefinition* definition = find_definition(composite);
    if (definition == nullptr || !(definition->collective || meets(composite, *definition))) {
      return expanded(fallback);
    }
    const Command whole = Command::of(composite, location);
    if (definition->collective) {
      return runs_among_ranks(composite, location) ? Commands{whole} : expanded(fallback);
    }
    if (rules_.stays(composite)) {
      return {whole};
    }
    result_.declined.push_back(whole);
    std::optional<Kernel> kernel = definition->as_kernel == nullptr
                                       ? std::nullopt
                                       : definition->as_kernel(composite, tape_.buffers, symbols_);
    if (!kernel) {
      return expanded(fallback);
    }
    lower_float_bits(*kernel);
    return {Command::of(std::move(*kernel), location)};
  }

  /// Whether it is as the definition promises to kernels.
  bool meets(const Composite& composite, const OpDefinition& definition) const {
    const auto holds = [&](const Requirement& each) { return each.size.evaluate(symbols_) >= 0; };
    return has_layout(composite, definition) &&
           std::ranges::all_of(results_of(composite, definition, tape_.buffers).requirements, holds);
  }

  bool runs_among_ranks(const Composite& composite, LocationId location) {
    if (!engine_.communicator()) {
      return false;
    }
    const int ranks = engine_.communicator()->ranks();
    if (CollectiveSettings::of(composite).root >= ranks ||
        (composite.name == kAllGather && composite.outputs[0].shape[0].evaluate(symbols_) != ranks)) {
      fail(ErrorCode::BadInput, "{}: this {} does not suit {} ranks", to_string(tape_.locations[location]),
           composite.name, ranks);
    }
    result_.has_collectives = true;
    return true;
  }

  /// If so, the call now names its launch.
  bool runs_as_user_kernel(Call& call) {
    const RegisteredKernel* registered = engine_.registered_kernel(tape_.functions[call.function].kernel);
    if (registered != nullptr) {
      check_requirements(tape_, tape_.functions[call.function], symbols_);
      call.function = static_cast<FunctionId>(result_.user_launches.size());
      result_.user_launches.push_back(
          {registered->kernel, registered->plan(evaluate(tape_.buffers[call.outputs[0]].shape, symbols_))});
    }
    return registered != nullptr;
  }

  Commands expanded(const Call& call) {
    const Function& callee = tape_.functions[call.function];
    check_requirements(tape_, callee, symbols_);
    std::map<BufferId, BufferId> renamed;
    for (std::size_t index = 0; index < call.inputs.size(); ++index) {
      renamed[callee.inputs[index]] = call.inputs[index];
    }
    for (std::size_t index = 0; index < call.outputs.size(); ++index) {
      renamed[callee.outputs[index]] = call.outputs[index];
    }
    std::vector<Buffer>& buffers = result_.buffers;
    Commands commands = expanded(callee.commands);
    for (Command& command : commands) {
      rename_buffers(command, [&](BufferId id) {
        if (buffers[id].storage == BufferClass::Temporary && renamed.try_emplace(id, buffers.size()).second) {
          buffers.push_back(Buffer(buffers[id]));
        }
        return renamed.contains(id) ? renamed[id] : id;
      });
    }
    return commands;
  }

  const Engine& engine_;
  const Tape& tape_;
  const SymbolValues& symbols_;
  const ExpansionRules& rules_;
  Expansion result_;
};

}  // namespace

const Function& function_to_run(const Engine& engine, const Tape& tape, FunctionId function) {
  const auto twin = std::ranges::find(tape.functions, function, &Function::stands_for);
  return engine.communicator() && twin != tape.functions.end() ? *twin : tape.functions[function];
}

Expansion expand(const Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols,
                 const ExpansionRules& rules) {
  return Expander(engine, tape, symbols, rules).run(function);
}

}  // namespace tape
