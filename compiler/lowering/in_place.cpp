#include "compiler/lowering/in_place.h"

#include <algorithm>
#include <utility>

namespace tape::compiler {
namespace {

bool reads_only_where_it_writes(const Kernel& kernel, BufferId state, BufferId value) {
  View target = *std::ranges::find(kernel.operands, value, &View::buffer);
  target.buffer = state;
  return std::ranges::all_of(kernel.operands,
                             [&](const View& view) { return view.buffer != state || view == target; });
}

/// Starts with a copy for each seed, and takes away those that an order of the commands makes needless.
class Overwriter {
 public:
  Overwriter(Commands commands, const Overwrites& overwrites, const std::vector<Buffer>& buffers)
      : overwrites_(overwrites), buffers_(buffers), claimed_(overwrites.outputs) {
    for (Command& command : commands) {
      for (const BufferId id : command.accesses.writes) {
        if (overwrites.seeds.contains(id)) {
          add(copy(id, overwrites.seeds.at(id), command.location));
        }
      }
      add(std::move(command));
    }
    for (const auto& entry : overwrites.updates) {
      claimed_.insert(entry.second);
    }
  }

  Commands run() {
    Commands copies;
    std::map<BufferId, BufferId> left;
    for (const auto& [state, value] : overwrites_.updates) {
      if (!change_in_place(state, value)) {
        left.emplace(state, value);
      }
    }
    for (const auto& [result, seed] : overwrites_.seeds) {
      // Only a temporary that is made here is ours to spoil, and a call's result must keep its shape.
      const bool is_spare = buffers_[seed].storage == BufferClass::Temporary && writers_.contains(seed) &&
                            !claimed_.contains(seed) &&
                            !std::holds_alternative<Call>(steps_[writers_[seed][0]].command.operation);
      if (is_spare && !renamed_.contains(result) && take_over(result)) {
        renamed_[seed] = result;
      }
    }
    for (const auto& [state, value] : left) {
      if (!write_in_place(state, value)) {
        copies.push_back(copy(state, value, steps_[writers_[value].back()].command.location));
      }
    }
    Commands result = sorted();
    std::ranges::move(copies, std::back_inserter(result));
    for (Command& command : result) {
      rename_buffers(command, [&](BufferId id) { return final_name(id); });
    }
    return result;
  }

 private:
  struct Step {
    Command command;
    /// Its place in `order_`.
    std::size_t place = 0;
    std::set<std::size_t> successors = {};
    /// State changes as late as it can, so that a run that faults has changed as little as it can.
    bool late = false;
    bool dropped = false;
  };

  Command copy(BufferId to, BufferId from, LocationId location) const {
    return copy_command(to, from, buffers_[to], location);
  }

  void add(Command command) {
    const auto follow_writer = [&](BufferId id) {
      if (writers_.contains(id)) {
        steps_[writers_[id].back()].successors.insert(steps_.size());
      }
    };
    std::ranges::for_each(command.accesses.reads, follow_writer);
    std::ranges::for_each(command.accesses.writes, follow_writer);
    std::ranges::for_each(command.accesses.reads,
                          [&](BufferId id) { readers_[id].push_back(steps_.size()); });
    std::ranges::for_each(command.accesses.writes,
                          [&](BufferId id) { writers_[id].push_back(steps_.size()); });
    order_.push_back(steps_.size());
    steps_.push_back({std::move(command), steps_.size()});
  }

  /// Shortens the chain as it goes, so that each link is walked only once.
  BufferId final_name(BufferId id) {
    BufferId last = id;
    while (renamed_.contains(last)) {
      last = renamed_.at(last);
    }
    while (id != last) {
      id = std::exchange(renamed_.at(id), last);
    }
    return last;
  }

  /// The steps that need `first`, among those before the place `end`.
  std::set<std::size_t> dependents_of(std::size_t first, std::size_t end) const {
    std::set<std::size_t> found;
    for (std::vector<std::size_t> pending = {first}; !pending.empty();) {
      const std::size_t next = pending.back();
      pending.pop_back();
      std::ranges::copy_if(steps_[next].successors, std::back_inserter(pending), [&](std::size_t each) {
        return steps_[each].place < end && found.insert(each).second;
      });
    }
    return found;
  }

  /// Makes every other reader of `old` come before `writer`, unless one of them needs it. Only the steps from
  /// the writer to the last reader are searched and reordered, as in Marchetti-Spaccamela's topological sort.
  bool move_readers_before(BufferId old, std::size_t writer) {
    const std::size_t begin = steps_[writer].place;
    std::size_t end = begin + 1;
    for (const std::size_t reader : readers_[old]) {
      end = std::max(end, steps_[reader].place + 1);
    }
    const std::set<std::size_t> later = dependents_of(writer, end);
    if (std::ranges::any_of(readers_[old], [&](std::size_t reader) { return later.contains(reader); })) {
      return false;
    }
    const std::span window = std::span(order_).subspan(begin, end - begin);
    std::ranges::stable_partition(window,
                                  [&](std::size_t each) { return each != writer && !later.contains(each); });
    for (std::size_t place = begin; place < end; ++place) {
      steps_[order_[place]].place = place;
    }
    for (const std::size_t reader : readers_[old]) {
      if (reader != writer) {
        steps_[reader].successors.insert(writer);
      }
    }
    return true;
  }

  /// Drops the copy of the seed of `result`, if the command can change the seed itself.
  bool take_over(BufferId result) {
    const BufferId seed = overwrites_.seeds.at(result);
    const std::size_t writer = writers_[result].back();
    if (std::ranges::count(readers_[seed], writer) > 0 || !move_readers_before(seed, writer)) {
      return false;
    }
    claimed_.insert(seed);
    steps_[writers_[result][0]].dropped = true;
    return true;
  }

  /// For a value that comes from the state by a chain of partial changes.
  bool change_in_place(BufferId state, BufferId value) {
    std::vector<BufferId> chain = {value};
    while (overwrites_.seeds.contains(chain.back()) &&
           !claimed_.contains(overwrites_.seeds.at(chain.back()))) {
      chain.push_back(overwrites_.seeds.at(chain.back()));
    }
    if (chain.back() != state) {
      return false;
    }
    for (auto link = chain.rbegin() + 1; link != chain.rend() && take_over(*link); ++link) {
      renamed_[*link] = state;
      claimed_.insert(*link);
    }
    return renamed_.contains(value);
  }

  /// For a value that one kernel writes whole.
  bool write_in_place(BufferId state, BufferId value) {
    Step& producer = steps_[writers_[value].back()];
    if (writers_[value].size() > 1 ||
        !reads_only_where_it_writes(std::get<Kernel>(producer.command.operation), state, value) ||
        !move_readers_before(state, writers_[value][0])) {
      return false;
    }
    renamed_[value] = state;
    producer.late = true;
    return true;
  }

  /// Keeps the given order as far as it can. Late commands wait until nothing else can run.
  Commands sorted() {
    std::vector<std::size_t> waiting(steps_.size());
    for (const Step& step : steps_) {
      std::ranges::for_each(step.successors, [&](std::size_t index) { ++waiting[index]; });
    }
    std::set<std::pair<bool, std::size_t>> ready;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      if (waiting[index] == 0) {
        ready.emplace(steps_[index].late, index);
      }
    }
    Commands result;
    while (!ready.empty()) {
      Step& next = steps_[ready.extract(ready.begin()).value().second];
      if (!next.dropped) {
        result.push_back(std::move(next.command));
      }
      for (const std::size_t later : next.successors) {
        if (--waiting[later] == 0) {
          ready.emplace(steps_[later].late, later);
        }
      }
    }
    return result;
  }

  const Overwrites& overwrites_;
  const std::vector<Buffer>& buffers_;
  /// Buffers that no further command may take over.
  std::set<BufferId> claimed_;
  std::vector<Step> steps_;
  /// The steps, each before all of its successors.
  std::vector<std::size_t> order_;
  std::map<BufferId, std::vector<std::size_t>> writers_;
  std::map<BufferId, std::vector<std::size_t>> readers_;
  std::map<BufferId, BufferId> renamed_;
};

}  // namespace

Command copy_command(BufferId to, BufferId from, const Buffer& like, LocationId location) {
  Kernel kernel;
  kernel.outer = {product_of(like.shape)};
  kernel.operands = {View::dense(from, kernel.outer), View::dense(to, kernel.outer)};
  kernel.code = {{Opcode::Load, like.type, {}, 0}, {Opcode::Store, like.type, {0}, 1}};
  return Command::of(std::move(kernel), location);
}

Commands update_in_place(Commands commands, const Overwrites& overwrites,
                         const std::vector<Buffer>& buffers) {
  return Overwriter(std::move(commands), overwrites, buffers).run();
}

}  // namespace tape::compiler
