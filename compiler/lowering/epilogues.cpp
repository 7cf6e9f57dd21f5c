#include "compiler/lowering/epilogues.h"

#include <algorithm>
#include <set>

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

void overwrite_products(Commands& commands, const std::vector<Buffer>& buffers, BufferId first_own) {
  std::map<BufferId, std::size_t> last_use;
  std::map<BufferId, int> writers;
  std::set<BufferId> products;
  for (std::size_t index = 0; index < commands.size(); ++index) {
    const Command& command = commands[index];
    std::ranges::for_each(command.accesses.reads, [&](BufferId id) { last_use[id] = index; });
    std::ranges::for_each(command.accesses.writes, [&](BufferId id) { ++writers[id]; });
    if (const auto* matmul = std::get_if<Matmul>(&command.operation);
        matmul != nullptr && !matmul->epilogue) {
      products.insert(matmul->product.buffer);
    }
  }
  std::map<BufferId, BufferId> renamed;
  for (std::size_t index = 0; index < commands.size(); ++index) {
    const Command& command = commands[index];
    const auto* kernel = std::get_if<Kernel>(&command.operation);
    if (kernel == nullptr || !kernel->inner.empty() || command.accesses.writes.size() != 1) {
      continue;
    }
    const BufferId result = command.accesses.writes[0];
    const auto is_own = [&](BufferId id) {
      return id >= first_own && writers[id] == 1 &&
             std::ranges::count(kernel->operands, id, &View::buffer) == 1;
    };
    const auto spare = std::ranges::find_if(command.accesses.reads, [&](BufferId id) {
      const View whole = View::dense(id, kernel->outer);
      return products.contains(id) && last_use[id] == index && is_own(id) && is_own(result) &&
             buffers[id].type == buffers[result].type &&
             product_of(buffers[id].shape) == product_of(buffers[result].shape) &&
             std::ranges::count(kernel->operands, whole) == 1 &&
             std::ranges::count(kernel->operands, View::dense(result, kernel->outer)) == 1;
    });
    if (spare != command.accesses.reads.end()) {
      renamed.emplace(*spare, result);
    }
  }
  for (Command& command : commands) {
    rename_buffers(command, [&](BufferId id) { return renamed.contains(id) ? renamed.at(id) : id; });
  }
}

}  // namespace tape::compiler
