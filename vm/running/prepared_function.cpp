#include "vm/running/prepared_function.h"

#include <algorithm>
#include <utility>

#include "ops/definitions/composites/print.h"
#include "vm/running/expansion.h"
#include "vm/running/host_collective.h"
#include "vm/running/printing.h"

namespace tape {

class PreparedFunction::Builder {
 public:
  Builder(PreparedFunction& result, const Tape& tape, const SymbolValues& symbols, bool batch_invariant)
      : result_(result), tape_(tape), symbols_(symbols), batch_invariant_(batch_invariant) {}

  void build(FunctionId function) {
    Engine& engine = result_.engine_;
    Expansion expansion = expand(
        engine, tape_, function, symbols_,
        {[&](const Composite& composite) {
           return composite.name == kPrint
                      ? engine.printer() != nullptr
                      : engine.device().supports(
                            composite, {tape_.buffers, symbols_, {}, nullptr, {}, {}, batch_invariant_});
         },
         [&](LocationId id) { return engine.fault_site(tape_.locations[id]); }});
    result_.buffers_ = std::move(expansion.buffers);
    result_.can_fault_ = expansion.can_fault;
    result_.host_steers_ = expansion.has_collectives;
    user_launches_ = std::move(expansion.user_launches);
    uses_ = std::move(expansion.uses);
    result_.segments_ = segments(std::move(expansion.commands));
    plan();
  }

 private:
  /// Adds a step that follows all earlier ones and precedes all later ones.
  std::uint32_t barrier(std::vector<BufferId> reads = {}) {
    std::vector<Step>& steps = result_.steps_;
    std::map<std::uint32_t, std::uint32_t> last_in_lane;
    for (std::uint32_t index = last_barrier_; index < steps.size(); ++index) {
      last_in_lane[steps[index].lane] = index;
    }
    Step step{{std::move(reads), {}}};
    for (const auto& entry : last_in_lane) {
      step.waits.push_back(entry.second);
    }
    last_barrier_ = static_cast<std::uint32_t>(steps.size());
    steps.push_back(std::move(step));
    return last_barrier_;
  }

  static bool prints(const Command& command) {
    const auto* composite = std::get_if<Composite>(&command.operation);
    return composite != nullptr && composite->name == kPrint;
  }

  bool passes_through_host(const Command& command) const {
    return prints(command) ||
           (is_collective(command.operation) && !result_.engine_.device_runs_collectives());
  }

  Segment straight_run(Commands commands) {
    std::vector<Step>& steps = result_.steps_;
    Block block{result_.buffers_, symbols_, std::move(commands), user_launches_.data(),
                tape_.locations,  uses_,    batch_invariant_};
    Engine& engine = result_.engine_;
    result_.host_steers_ = result_.host_steers_ || prints(block.commands[0]);
    Segment segment{prints(block.commands[0]) ? host_print(block, engine)
                    : passes_through_host(block.commands[0])
                        ? host_collective(block, engine.device(), engine.communicator())
                        : engine.device().prepare(block),
                    static_cast<std::uint32_t>(steps.size()), std::move(block.commands)};
    segment.first_packing = result_.packings_.size();
    std::ranges::copy(segment.executable->packings(), std::back_inserter(result_.packings_));
    for (Step step : segment.executable->steps()) {
      for (std::uint32_t& wait : step.waits) {
        wait += segment.first_step;
      }
      if (segment.first_step > 0) {
        step.waits.push_back(last_barrier_);
      }
      steps.push_back(std::move(step));
    }
    return segment;
  }

  Segment control(Operation operation) {
    Segment segment;
    auto* branch = std::get_if<If>(&operation);
    auto* loop = std::get_if<While>(&operation);
    segment.condition = branch != nullptr ? branch->condition : loop->condition;
    segment.loops = loop != nullptr;
    const std::uint32_t start = barrier({segment.condition});
    segment.body = segments(std::move(branch != nullptr ? branch->then_commands : loop->body));
    if (branch != nullptr) {
      barrier();
      segment.alternative = segments(std::move(branch->else_commands));
    }
    const std::uint32_t end = barrier();
    if (segment.loops) {
      loops_.emplace_back(start, end);
    }
    return segment;
  }

  Segments segments(Commands commands) {
    Segments result;
    for (auto next = commands.begin(); next != commands.end();) {
      const auto end = std::find_if(next, commands.end(), [&](const Command& each) {
        return is_control(each.operation) || passes_through_host(each);
      });
      if (is_control(next->operation)) {
        result.push_back(control(std::move(next++->operation)));
        continue;
      }
      if (!result.empty() && result.back().executable) {
        barrier();
      }
      const auto last = std::max(end, next + 1);
      result.push_back(straight_run({std::make_move_iterator(next), std::make_move_iterator(last)}));
      next = last;
    }
    return result;
  }

  /// A value that comes into a loop, or leaves it, must last through every turn.
  void extend_over_loops(std::vector<std::uint32_t>& steps) const {
    for (const auto& [start, end] : loops_) {
      const auto first_inside = std::ranges::lower_bound(steps, start);
      if (first_inside != steps.end() && *first_inside <= end &&
          (steps.front() <= start || steps.back() >= end)) {
        steps.insert(first_inside, start);
        steps.insert(std::ranges::lower_bound(steps, end), end);
      }
    }
  }

  void plan() {
    const std::vector<Step>& steps = result_.steps_;
    std::map<BufferId, std::vector<std::uint32_t>> users;
    for (std::uint32_t index = 0; index < steps.size(); ++index) {
      for (const std::vector<BufferId>* set : {&steps[index].accesses.reads, &steps[index].accesses.writes}) {
        for (const BufferId id : *set) {
          users[id].push_back(index);
        }
      }
    }
    std::vector<Allocation> allocations;
    for (auto& [id, uses] : users) {
      const Buffer& buffer = result_.buffers_[id];
      if (buffer.storage != BufferClass::Temporary) {
        result_.external_.push_back(id);
        continue;
      }
      extend_over_loops(uses);
      result_.temporaries_.push_back(id);
      allocations.push_back({bytes_of(buffer.type, evaluate(buffer.shape, symbols_)), std::move(uses)});
    }
    for (std::uint32_t index = 0; index < steps.size(); ++index) {
      allocations.push_back({steps[index].workspace, {index}});
    }
    result_.memory_ = plan_memory(steps, allocations);
    check_memory_plan(steps, allocations, result_.memory_);
  }

  PreparedFunction& result_;
  const Tape& tape_;
  const SymbolValues& symbols_;
  bool batch_invariant_;
  std::vector<UserLaunch> user_launches_;
  std::vector<std::uint32_t> uses_;
  std::uint32_t last_barrier_ = 0;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> loops_;
};

PreparedFunction::PreparedFunction(Engine& engine, const Tape& tape, FunctionId function,
                                   const SymbolValues& symbols, bool batch_invariant)
    : engine_(engine), tape_(tape), symbols_(symbols) {
  Builder(*this, tape, symbols, batch_invariant).build(function);
}

void PreparedFunction::place(std::span<const Placement> places, std::vector<Placement> packed,
                             Memory& arena) {
  packed_ = std::move(packed);
  places_.assign(buffers_.size(), {});
  for (std::size_t index = 0; index < external_.size(); ++index) {
    places_[external_[index]] = places[index];
  }
  workspaces_.clear();
  for (std::size_t index = 0; index < memory_.offsets.size(); ++index) {
    (index < temporaries_.size() ? places_[temporaries_[index]] : workspaces_.emplace_back()) =
        Placement{&arena, memory_.offsets[index]};
  }
}

std::vector<ControlStep> PreparedFunction::control_steps(const Segments& segments) const {
  std::vector<ControlStep> steps;
  for (const Segment& segment : segments) {
    steps.push_back({segment.executable.get(), segment.executable ? Placement() : places_[segment.condition],
                     segment.loops, control_steps(segment.body), control_steps(segment.alternative)});
  }
  return steps;
}

Rebinding PreparedFunction::bind() {
  joined_.reset();
  if (!host_steers_ &&
      std::ranges::any_of(segments_, [](const Segment& segment) { return !segment.executable; })) {
    bind_runs(true);
    joined_ = engine_.device().join(
        {control_steps(segments_), engine_.fault_record(), engine_.cancel_flag().get()});
  }
  return joined_ ? Rebinding::Rebuilt : bind_runs(false);
}

Rebinding PreparedFunction::bind_runs(bool joined) {
  Rebinding most = Rebinding::InPlace;
  for_each_run(segments_, [&](Segment& run) {
    const auto own = std::span(workspaces_).subspan(run.first_step, run.executable->steps().size());
    most = std::max(
        most, run.executable->bind({places_, own, engine_.fault_record(), joined, engine_.cancel_flag().get(),
                                    std::span(packed_).subspan(run.first_packing)}));
  });
  return most;
}

void PreparedFunction::for_each_run(Segments& segments, const std::function<void(Segment&)>& visit) {
  for (Segment& segment : segments) {
    if (segment.executable) {
      visit(segment);
    }
    for_each_run(segment.body, visit);
    for_each_run(segment.alternative, visit);
  }
}

void PreparedFunction::upload() {
  if (joined_) {
    joined_->upload();
    return;
  }
  for_each_run(segments_, [](Segment& run) { run.executable->upload(); });
}

void* PreparedFunction::native_handle() const {
  if (joined_) {
    return joined_->native_handle();
  }
  return segments_.size() == 1 && segments_[0].executable ? segments_[0].executable->native_handle()
                                                          : nullptr;
}

/// After a fault state no longer changes, so a loop over it might never end. This throws instead.
bool PreparedFunction::holds(BufferId condition) {
  engine_.synchronize();
  std::byte value{};
  engine_.device().download({&value, 1}, places_[condition]);
  return value != std::byte{0};
}

template <typename Run>
void PreparedFunction::walk(Segments& segments, const Run& run) {
  for (Segment& segment : segments) {
    if (segment.executable) {
      if (can_fault_) {
        engine_.expect_faults();
      }
      run(segment);
    } else if (segment.loops) {
      while (holds(segment.condition)) {
        walk(segment.body, run);
      }
    } else {
      walk(holds(segment.condition) ? segment.body : segment.alternative, run);
    }
  }
}

void PreparedFunction::launch() {
  if (joined_) {
    engine_.expect_faults();
    joined_->launch();
  } else {
    walk(segments_, [](Segment& run) { run.executable->launch(); });
  }
}

std::vector<PreparedFunction::Timing> PreparedFunction::profile() {
  std::vector<Timing> timings;
  walk(segments_, [&](Segment& run) {
    const std::size_t first = timings.size();
    for (const Command& command : run.commands) {
      timings.push_back({&command, 0, this});
    }
    for (std::size_t step = 0; const double time : run.executable->profile()) {
      timings[first + run.executable->steps()[step++].command].microseconds += time;
    }
  });
  return timings;
}

}  // namespace tape
