#include "compiler/lowering/epilogues.h"

#include <algorithm>

#include "ops/dependencies.h"
#include "ops/kernel_analysis.h"

namespace tape::compiler {

Commands attach_epilogues(Commands commands, const std::vector<Buffer>& buffers, BufferId first_own) {
  DependencyTracker tracker(buffers);
  std::map<BufferId, int> uses;
  std::vector<std::optional<std::uint32_t>> last_needed;
  for (const Command& command : commands) {
    const std::vector<std::uint32_t> needed = tracker.add(command.accesses, can_fault(command.operation));
    last_needed.push_back(needed.empty() ? std::nullopt : std::optional(needed.back()));
    std::ranges::for_each(command.accesses.reads, [&](BufferId id) { ++uses[id]; });
    std::ranges::for_each(command.accesses.writes, [&](BufferId id) { ++uses[id]; });
  }
  // A kernel can move up to the last command that it must follow.
  std::vector<bool> moved(commands.size());
  for (std::size_t index = 0; index < commands.size(); ++index) {
    auto* kernel = std::get_if<Kernel>(&commands[index].operation);
    Command& host = commands[last_needed[index].value_or(index)];
    auto* matmul = std::get_if<Matmul>(&host.operation);
    if (kernel == nullptr || matmul == nullptr || matmul->epilogue || !kernel->inner.empty()) {
      continue;
    }
    const BufferId product = matmul->product.buffer;
    if (product >= first_own && uses[product] == 2 && accesses(*kernel, Opcode::Load, product)) {
      matmul->epilogue = std::move(*kernel);
      host.accesses = accesses_of(host.operation);
      moved[index] = true;
    }
  }
  Commands result;
  for (std::size_t index = 0; index < commands.size(); ++index) {
    if (!moved[index]) {
      result.push_back(std::move(commands[index]));
    }
  }
  return result;
}

}  // namespace tape::compiler
