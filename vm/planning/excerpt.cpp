#include "vm/planning/excerpt.h"

#include <algorithm>

namespace tape {

BufferId Excerpt::add_buffer(BufferId id) {
  if (buffers_.try_emplace(id, part_.buffers.size()).second) {
    part_.buffers.push_back(whole_.buffers[id]);
  }
  return buffers_.at(id);
}

LocationId Excerpt::add_location(std::uint64_t id) {
  if (locations_.empty() || locations_.back() != id) {
    locations_.push_back(static_cast<LocationId>(id));
    part_.locations.push_back(whole_.locations[id]);
  }
  return static_cast<LocationId>(part_.locations.size() - 1);
}

void Excerpt::relocate(Commands& commands) {
  for (Command& command : commands) {
    command.location = add_location(command.location);
    for (Kernel* kernel : kernels_of(command.operation)) {
      for (Instruction& instruction : kernel->code) {
        instruction.immediate =
            instruction.opcode == Opcode::Check ? add_location(instruction.immediate) : instruction.immediate;
      }
    }
    if (auto* call = std::get_if<Call>(&command.operation)) {
      call->function = add_function(call->function);
    }
    std::ranges::for_each(bodies_of(command.operation), [&](Commands* body) { relocate(*body); });
  }
}

Commands Excerpt::add_commands(Commands commands) {
  relocate(commands);
  for (Command& command : commands) {
    rename_buffers(command, [&](BufferId id) { return add_buffer(id); });
  }
  return commands;
}

FunctionId Excerpt::add_function(FunctionId id) {
  if (!functions_.contains(id)) {
    Function function = whole_.functions[id];
    function.internal = true;
    function.requirements.clear();
    function.stands_for.reset();
    for (std::vector<BufferId>* list : {&function.inputs, &function.outputs}) {
      std::ranges::transform(*list, list->begin(), [&](BufferId buffer) { return add_buffer(buffer); });
    }
    function.commands = add_commands(std::move(function.commands));
    functions_[id] = part_.functions.size();
    part_.functions.push_back(std::move(function));
  }
  return functions_.at(id);
}

}  // namespace tape
