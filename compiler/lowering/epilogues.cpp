#include "compiler/lowering/epilogues.h"

#include <algorithm>
#include <set>

#include "ops/codegen/dependencies.h"
#include "ops/codegen/epilogue_pairing.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/definitions/composites/layers/quantized.h"

namespace tape::compiler {
namespace {

/// Gives each product its epilogue. A matmul takes it in. A quantised product is a composite, so its epilogue
/// becomes the next command, where a back end looks for it.
class EpilogueAttacher {
 public:
  EpilogueAttacher(Commands commands, const std::vector<Buffer>& buffers, BufferId first_own)
      : commands_(std::move(commands)),
        first_own_(first_own),
        epilogues_(commands_.size()),
        moved_(commands_.size()) {
    DependencyTracker tracker(buffers);
    for (const Command& command : commands_) {
      const std::vector<std::uint32_t> needed = tracker.add(command.accesses, can_fault(command.operation));
      last_needed_.push_back(needed.empty() ? std::nullopt : std::optional(needed.back()));
      std::ranges::for_each(command.accesses.reads, [&](BufferId id) { ++uses_[id]; });
      std::ranges::for_each(command.accesses.writes, [&](BufferId id) { ++uses_[id]; });
    }
  }

  Commands run() {
    // A kernel can move up to the last command that it must follow.
    for (std::size_t index = 0; index < commands_.size(); ++index) {
      if (const std::size_t product = last_needed_[index].value_or(index); pairs(product, index)) {
        join_at(product, product, index);
      }
    }
    // A product can move down to its epilogue, past a few commands that make the epilogue's other operands.
    for (std::size_t index = 0; index < commands_.size(); ++index) {
      const std::optional<std::size_t> later =
          moved_[index] ? std::nullopt : consumer_of(commands_, index, moved_);
      if (later && pairs(index, *later)) {
        join_at(*later, index, *later);
      }
    }
    Commands result;
    for (std::size_t index = 0; index < commands_.size(); ++index) {
      if (!moved_[index]) {
        emit(std::move(commands_[index]), std::move(epilogues_[index]), result);
      }
    }
    return result;
  }

 private:
  bool pairs(std::size_t product, std::size_t follower) {
    const Operation& host = commands_[product].operation;
    const auto* matmul = std::get_if<Matmul>(&host);
    const auto* composite = std::get_if<Composite>(&host);
    const auto* kernel = std::get_if<Kernel>(&commands_[follower].operation);
    const bool is_product =
        matmul != nullptr ? !matmul->epilogue : composite != nullptr && composite->name == kQuantizedMatmul;
    if (!is_product || epilogues_[product] || kernel == nullptr || !kernel->inner.empty()) {
      return false;
    }
    const BufferId result = first_result_of(host)->buffer;
    return result >= first_own_ && uses_[result] == 2 && accesses(*kernel, Opcode::Load, result);
  }

  /// `place` is that of one of the two.
  void join_at(std::size_t place, std::size_t product, std::size_t follower) {
    Command host = commands_[product];
    add_to(host.accesses, commands_[follower].accesses);
    epilogues_[place] = commands_[follower];
    commands_[place] = std::move(host);
    moved_[place == product ? follower : product] = true;
  }

  static void emit(Command command, std::optional<Command> epilogue, Commands& result) {
    auto* matmul = std::get_if<Matmul>(&command.operation);
    if (epilogue && matmul != nullptr) {
      matmul->epilogue = std::get<Kernel>(std::move(epilogue->operation));
    }
    result.push_back(epilogue ? Command::of(std::move(command.operation), command.location)
                              : std::move(command));
    if (epilogue && matmul == nullptr) {
      result.push_back(std::move(*epilogue));
    }
  }

  Commands commands_;
  BufferId first_own_;
  std::map<BufferId, int> uses_;
  std::vector<std::optional<std::uint32_t>> last_needed_;
  std::vector<std::optional<Command>> epilogues_;
  std::vector<bool> moved_;
};

/// The one result of an element-wise kernel, or the full-size one of a kernel with long rows, such as the
/// gradient of logits. Shorter rows may become a matmul's prologue, which cannot change what it reads.
std::optional<View> result_that_may_overwrite(const Kernel& kernel) {
  constexpr std::int64_t kLongRow = 1 << 15;
  Sizes space = kernel.outer;
  space.insert(space.end(), kernel.inner.begin(), kernel.inner.end());
  const std::vector<BufferId> writes = accesses_of(kernel).writes;
  if (kernel.inner.empty() ? writes.size() == 1 : known_at_most(kLongRow, product_of(kernel.inner))) {
    for (const BufferId id : writes) {
      if (View whole = View::dense(id, space); std::ranges::count(kernel.operands, whole) == 1) {
        return whole;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Commands attach_epilogues(Commands commands, const std::vector<Buffer>& buffers, BufferId first_own) {
  return EpilogueAttacher(std::move(commands), buffers, first_own).run();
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
    const std::optional<View> result = kernel != nullptr ? result_that_may_overwrite(*kernel) : std::nullopt;
    if (!result) {
      continue;
    }
    const auto is_own = [&](BufferId id) {
      return id >= first_own && writers[id] == 1 &&
             std::ranges::count(kernel->operands, id, &View::buffer) == 1;
    };
    const auto spare = std::ranges::find_if(command.accesses.reads, [&](BufferId id) {
      return products.contains(id) && last_use[id] == index && is_own(id) && is_own(result->buffer) &&
             buffers[id].type == buffers[result->buffer].type &&
             product_of(buffers[id].shape) == product_of(buffers[result->buffer].shape) &&
             std::ranges::count(kernel->operands, View::dense(id, result->shape)) == 1;
    });
    if (spare != command.accesses.reads.end()) {
      renamed.emplace(*spare, result->buffer);
    }
  }
  for (Command& command : commands) {
    rename_buffers(command, [&](BufferId id) { return renamed.contains(id) ? renamed.at(id) : id; });
  }
}

}  // namespace tape::compiler
