#include "compiler/lowering/in_place.h"

#include <algorithm>
#include <set>

namespace tape::compiler {
namespace {

Command copy_command(const StateUpdate& update, const Buffer& state, LocationId location) {
  Kernel kernel;
  kernel.outer = {product_of(state.shape)};
  kernel.operands = {View::dense(update.value, kernel.outer), View::dense(update.state, kernel.outer)};
  kernel.code = {{Opcode::Load, state.type, {}, 0}, {Opcode::Store, state.type, {0}, 1}};
  return Command::of(std::move(kernel), location);
}

bool reads_only_where_it_writes(const Kernel& kernel, const StateUpdate& update) {
  View target = *std::ranges::find(kernel.operands, update.value, &View::buffer);
  target.buffer = update.state;
  return std::ranges::all_of(kernel.operands,
                             [&](const View& view) { return view.buffer != update.state || view == target; });
}

bool reaches_any(const std::vector<std::set<std::size_t>>& successors, std::size_t start,
                 const std::vector<std::size_t>& targets) {
  std::set<std::size_t> seen;
  for (std::vector<std::size_t> pending = {start}; !pending.empty();) {
    const std::size_t next = pending.back();
    pending.pop_back();
    std::ranges::copy_if(successors[next], std::back_inserter(pending),
                         [&](std::size_t later) { return seen.insert(later).second; });
  }
  return std::ranges::any_of(targets, [&](std::size_t target) { return seen.contains(target); });
}

/// Keeps the given order as far as it can. Commands marked `late` wait until nothing else can run.
Commands sorted(Commands commands, const std::vector<std::set<std::size_t>>& successors,
                const std::vector<bool>& late) {
  std::vector<std::size_t> waiting(commands.size());
  for (const std::set<std::size_t>& later : successors) {
    std::ranges::for_each(later, [&](std::size_t index) { ++waiting[index]; });
  }
  std::set<std::pair<bool, std::size_t>> ready;
  for (std::size_t index = 0; index < commands.size(); ++index) {
    if (waiting[index] == 0) {
      ready.emplace(late[index], index);
    }
  }
  Commands result;
  while (!ready.empty()) {
    const std::size_t next = ready.extract(ready.begin()).value().second;
    result.push_back(std::move(commands[next]));
    for (const std::size_t later : successors[next]) {
      if (--waiting[later] == 0) {
        ready.emplace(late[later], later);
      }
    }
  }
  return result;
}

}  // namespace

Commands update_in_place(Commands commands, const std::vector<StateUpdate>& updates,
                         const std::vector<Buffer>& buffers) {
  std::map<BufferId, std::size_t> writer;
  std::map<BufferId, std::vector<std::size_t>> readers;
  std::vector<std::set<std::size_t>> successors(commands.size());
  for (std::size_t index = 0; index < commands.size(); ++index) {
    for (const BufferId id : commands[index].accesses.reads) {
      readers[id].push_back(index);
      if (writer.contains(id)) {
        successors[writer[id]].insert(index);
      }
    }
    std::ranges::for_each(commands[index].accesses.writes, [&](BufferId id) { writer[id] = index; });
  }

  std::map<BufferId, BufferId> renamed;
  Commands copies;
  // State changes as late as it can, so that a run that faults has changed as little as it can.
  std::vector<bool> late(commands.size());
  for (const StateUpdate& update : updates) {
    const std::size_t producer = writer.at(update.value);
    if (!reads_only_where_it_writes(std::get<Kernel>(commands[producer].operation), update) ||
        reaches_any(successors, producer, readers[update.state])) {
      copies.push_back(copy_command(update, buffers[update.state], commands[producer].location));
      continue;
    }
    renamed[update.value] = update.state;
    late[producer] = true;
    for (const std::size_t reader : readers[update.state]) {
      if (reader != producer) {
        successors[reader].insert(producer);
      }
    }
  }

  Commands result = sorted(std::move(commands), successors, late);
  for (Command& command : result) {
    rename_buffers(command, [&](BufferId id) { return renamed.contains(id) ? renamed[id] : id; });
  }
  std::ranges::move(copies, std::back_inserter(result));
  return result;
}

}  // namespace tape::compiler
