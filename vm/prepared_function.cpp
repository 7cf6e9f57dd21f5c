#include "vm/prepared_function.h"

#include <algorithm>
#include <utility>

#include "ops/kernel_analysis.h"
#include "vm/symbols.h"
#include "vm/validator.h"

namespace tape {

class PreparedFunction::Builder {
 public:
  Builder(PreparedFunction& result, const Tape& tape, const SymbolValues& symbols)
      : result_(result), tape_(tape), symbols_(symbols) {}

  void build(const Function& function) {
    result_.buffers_ = tape_.buffers;
    Commands commands = expanded(function.commands);
    uses_.resize(result_.buffers_.size());
    count_uses(commands);
    result_.segments_ = segments(std::move(commands));
    plan();
  }

 private:
  /// Checks the commands, numbers their fault sites, and replaces calls by what they call, and composites
  /// that the device lacks by their fallbacks.
  Commands expanded(const Commands& commands) {
    Commands result;
    for (Command command : commands) {
      with_context(to_string(tape_.locations[command.location]),
                   [&] { check_sizes(command, tape_, symbols_); });

      result_.can_fault_ = result_.can_fault_ || can_fault(command.operation);
      for (Kernel* kernel : kernels_of(command.operation)) {
        for (Instruction& instruction : kernel->code) {
          if (instruction.opcode == Opcode::Check) {
            instruction.immediate = result_.engine_.fault_site(tape_.locations[instruction.immediate]);
          }
        }
      }
      if (auto* composite = std::get_if<Composite>(&command.operation)) {
        const Commands fallback = std::exchange(composite->fallback, {});
        std::ranges::move(result_.engine_.device().supports(*composite, {tape_.buffers, symbols_, {}})
                              ? Commands{Command::of(*composite, command.location)}
                              : expanded(fallback),
                          std::back_inserter(result));
        continue;
      }
      for (Commands* body : bodies_of(command.operation)) {
        *body = expanded(*body);
      }
      auto* call = std::get_if<Call>(&command.operation);
      if (call != nullptr && !runs_as_user_kernel(*call)) {
        std::ranges::move(expanded(*call), std::back_inserter(result));
      } else {
        result.push_back(std::move(command));
      }
    }
    return result;
  }

  /// If so, the call now names its launch.
  bool runs_as_user_kernel(Call& call) {
    const RegisteredKernel* registered =
        result_.engine_.registered_kernel(tape_.functions[call.function].kernel);
    if (registered != nullptr) {
      check_requirements(tape_, tape_.functions[call.function], symbols_);
      call.function = static_cast<FunctionId>(user_launches_.size());
      user_launches_.push_back(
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
    std::vector<Buffer>& buffers = result_.buffers_;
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

  void count_uses(const Commands& commands) {
    for (const Command& command : commands) {
      for (const Commands* body : bodies_of(command.operation)) {
        count_uses(*body);
      }
      std::vector<BufferId> named;
      std::ranges::set_union(command.accesses.reads, command.accesses.writes, std::back_inserter(named));
      for (const BufferId id : named) {
        uses_[id] += is_control(command.operation) ? 0 : 1;
      }
    }
  }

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

  Segment straight_run(Commands commands) {
    std::vector<Step>& steps = result_.steps_;
    Block block{result_.buffers_,      symbols_,        std::move(commands),
                user_launches_.data(), tape_.locations, uses_};
    Segment segment{result_.engine_.device().prepare(block), static_cast<std::uint32_t>(steps.size()),
                    std::move(block.commands)};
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
      const auto end =
          std::find_if(next, commands.end(), [](const Command& each) { return is_control(each.operation); });
      if (end == next) {
        result.push_back(control(std::move(next++->operation)));
      } else {
        result.push_back(straight_run({std::make_move_iterator(next), std::make_move_iterator(end)}));
        next = end;
      }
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
  std::vector<UserLaunch> user_launches_;
  std::vector<std::uint32_t> uses_;
  std::uint32_t last_barrier_ = 0;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> loops_;
};

PreparedFunction::PreparedFunction(Engine& engine, const Tape& tape, FunctionId function,
                                   const SymbolValues& symbols)
    : engine_(engine) {
  Builder(*this, tape, symbols).build(tape.functions[function]);
}

void PreparedFunction::place(std::span<const Placement> places, Memory& arena) {
  places_.assign(buffers_.size(), {});
  for (std::size_t index = 0; index < external_.size(); ++index) {
    places_[external_[index]] = places[index];
  }
  workspaces_.clear();
  for (std::size_t index = 0; index < memory_.offsets.size(); ++index) {
    (index < temporaries_.size() ? places_[temporaries_[index]] : workspaces_.emplace_back()) = {
        &arena, memory_.offsets[index]};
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
  if (std::ranges::any_of(segments_, [](const Segment& segment) { return !segment.executable; })) {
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
    most = std::max(most, run.executable->bind(
                              {places_, own, engine_.fault_record(), joined, engine_.cancel_flag().get()}));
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
      timings.push_back({&command, 0});
    }
    for (std::size_t step = 0; const double time : run.executable->profile()) {
      timings[first + run.executable->steps()[step++].command].microseconds += time;
    }
  });
  return timings;
}

MemoryNeeds memory_needs(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols) {
  MemoryNeeds needs{.temporaries = PreparedFunction(engine, tape, function, symbols).arena_bytes()};
  const auto size_of = [&](const Buffer& buffer) {
    return bytes_of(buffer.type, evaluate(buffer.shape, symbols));
  };
  for (const Buffer& buffer : tape.buffers) {
    needs.persistent += buffer.persists() ? size_of(buffer) : 0;
  }
  for (const std::vector<BufferId>* list :
       {&tape.functions[function].inputs, &tape.functions[function].outputs}) {
    std::ranges::for_each(*list, [&](BufferId id) { needs.arguments += size_of(tape.buffers[id]); });
  }
  return needs;
}

}  // namespace tape
