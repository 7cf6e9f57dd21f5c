#include "compiler/lowering/epilogues.h"

#include <algorithm>
#include <set>

#include "ops/codegen/dependencies.h"
#include "ops/codegen/epilogue_pairing.h"
#include "ops/codegen/kernel_analysis.h"

namespace tape::compiler {
namespace {

/// A matmul can move down to its epilogue, past a few commands that make the epilogue's other operands.
void delay_products(Commands& commands, std::vector<bool>& moved,
                    const std::function<bool(const Command&, const Command&)>& pairs) {
  for (std::size_t index = 0; index < commands.size(); ++index) {
    const std::optional<std::size_t> later =
        moved[index] ? std::nullopt : consumer_of(commands, index, moved);
    if (later && pairs(commands[index], commands[*later])) {
      std::get<Matmul>(commands[index].operation).epilogue = std::get<Kernel>(commands[*later].operation);
      commands[*later] = Command::of(std::move(commands[index].operation), commands[index].location);
      moved[index] = true;
    }
  }
}

}  // namespace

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
  const auto pairs = [&](const Command& host, const Command& follower) {
    const auto* matmul = std::get_if<Matmul>(&host.operation);
    const auto* kernel = std::get_if<Kernel>(&follower.operation);
    return matmul != nullptr && kernel != nullptr && !matmul->epilogue && kernel->inner.empty() &&
           matmul->product.buffer >= first_own && uses[matmul->product.buffer] == 2 &&
           accesses(*kernel, Opcode::Load, matmul->product.buffer);
  };
  // A kernel can move up to the last command that it must follow.
  std::vector<bool> moved(commands.size());
  for (std::size_t index = 0; index < commands.size(); ++index) {
    Command& host = commands[last_needed[index].value_or(index)];
    if (pairs(host, commands[index])) {
      std::get<Matmul>(host.operation).epilogue = std::get<Kernel>(commands[index].operation);
      host.accesses = accesses_of(host.operation);
      moved[index] = true;
    }
  }
  delay_products(commands, moved, pairs);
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
