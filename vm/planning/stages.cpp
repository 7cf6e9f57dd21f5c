#include "vm/planning/stages.h"

#include <algorithm>

#include "vm/planning/excerpt.h"
#include "vm/planning/symbols.h"

namespace tape {
namespace {

class StageCutter {
 public:
  explicit StageCutter(const Tape& tape) : tape_(tape), users_(tape.buffers.size()) {}

  std::vector<Stage> run(const Function& function) {
    cut(function.commands, false);
    std::ranges::for_each(stages_, [&](Stage& stage) { fill(stage, function.name); });
    return std::move(stages_);
  }

 private:
  void cut(std::span<const Command> commands, bool is_nested) {
    const auto binds = [](const Command& command) { return !computed_symbols({&command, 1}).empty(); };
    while (!commands.empty()) {
      const auto count = static_cast<std::size_t>(std::ranges::find_if(commands, binds) - commands.begin());
      if (count > 0) {
        stages_.push_back({commands.first(count), is_nested});
        count_users(commands.first(count));
      } else {
        const Command& command = commands[0];
        const auto* branch = std::get_if<If>(&command.operation);
        const auto* loop = std::get_if<While>(&command.operation);
        // The host reads a Bind's source, and the condition of a branch or a loop that holds one.
        for (const BufferId id : branch != nullptr ? std::vector{branch->condition}
                                 : loop != nullptr ? std::vector{loop->condition}
                                                   : command.accesses.reads) {
          ++users_[id];
        }
        std::ranges::for_each(bodies_of(command.operation), [&](const Commands* body) { cut(*body, true); });
      }
      commands = commands.subspan(std::max<std::size_t>(count, 1));
    }
  }

  void count_users(std::span<const Command> commands) {
    std::set<BufferId> used;
    for (const Command& command : commands) {
      for (const BufferId id : command.accesses.reads) {
        // What a stage reads before it writes may be left from its last turn in a loop.
        users_[id] += used.contains(id) || std::ranges::binary_search(command.accesses.writes, id) ? 0 : 1;
        used.insert(id);
      }
      used.insert(command.accesses.writes.begin(), command.accesses.writes.end());
    }
    std::ranges::for_each(used, [&](BufferId id) { ++users_[id]; });
  }

  void fill(Stage& stage, const std::string& name) const {
    stage.tape.symbols = tape_.symbols;
    Excerpt excerpt(tape_, stage.tape);
    Commands commands = excerpt.add_commands({stage.commands.begin(), stage.commands.end()});
    stage.tape.functions.push_back({name, {}, {}, {}, std::move(commands)});
    stage.locations = excerpt.locations();
    stage.buffers.resize(stage.tape.buffers.size());
    for (const auto& [whole, own] : excerpt.buffers()) {
      Buffer& buffer = stage.tape.buffers[own];
      stage.buffers[own] = whole;
      if (buffer.storage == BufferClass::Temporary && users_[whole] > 1) {
        buffer.storage = BufferClass::Output;
      }
      add_symbols(buffer.shape, stage.symbols);
    }
    for (const Function& function : stage.tape.functions) {
      add_used_symbols(function.commands, stage.symbols);
    }
  }

  const Tape& tape_;
  std::vector<Stage> stages_;
  /// By BufferId: how many stages use it, with the host as one.
  std::vector<int> users_;
};

}  // namespace

std::vector<Stage> stages_of(const Tape& tape, const Function& function) {
  return StageCutter(tape).run(function);
}

}  // namespace tape
