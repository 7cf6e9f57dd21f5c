#include "verify/stepper.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/definitions/philox.h"
#include "verify/compare.h"
#include "vm/planning/symbols.h"

namespace tape {
namespace {

/// The coarsest rounding that a back end may apply inside the command, on the way to its results.
double inner_epsilon(const Command& command, const Tape& tape, bool tf32) {
  double epsilon = 0;
  const auto note = [&](DType type) { epsilon = std::max(epsilon, is_float(type) ? epsilon_of(type) : 0); };
  const auto* matmul = std::get_if<Matmul>(&command.operation);
  const auto* composite = std::get_if<Composite>(&command.operation);
  for (const View* view : views_of(command.operation)) {
    const DType type = tape.buffers[view->buffer].type;
    const bool multiplies = matmul != nullptr || composite != nullptr;
    const bool has_stages =
        composite != nullptr || (matmul != nullptr && (matmul->prologue || matmul->epilogue));
    note(multiplies && tf32 && type == DType::F32 ? DType::F16 : has_stages ? type : compute_type(type));
  }
  for (const Kernel* kernel : kernels_of(command.operation)) {
    for (const Instruction& instruction : kernel->code) {
      note(instruction.opcode == Opcode::Cast ? instruction.type : compute_type(instruction.type));
    }
  }
  return std::holds_alternative<Call>(command.operation) ? epsilon_of(DType::F32) : epsilon;
}

/// Two orders of one long sum differ by this many units of f32 or f64. A narrow type rounds once.
double with_room_for_sums(double epsilon) {
  return epsilon > epsilon_of(DType::F32) ? epsilon : 128 * epsilon;
}

NamedTensors in_f64(NamedTensors tensors, double jitter, std::uint64_t seed) {
  std::uint64_t position = 0;
  for (auto& entry : tensors) {
    if (is_float(entry.second.type())) {
      entry.second = entry.second.converted(DType::F64);
      const std::span<std::byte> bytes = entry.second.mutable_bytes();
      for (double& value :
           std::span(reinterpret_cast<double*>(bytes.data()), seed == 0 ? 0 : entry.second.count())) {
        value *= 1 + jitter * (2.0 * uniform_draw(seed, position++) - 1);
      }
    }
  }
  return tensors;
}

struct NonFinite {
  bool nan = false;
  bool infinity = false;

  NonFinite& operator|=(const NonFinite& other) {
    return *this = {nan || other.nan, infinity || other.infinity};
  }
};

NonFinite non_finite_in(const HostTensor& tensor) {
  NonFinite found;
  visit_dtype(is_float(tensor.type()) ? tensor.type() : DType::U8, [&](auto stored) {
    for (std::size_t at = 0; is_float(tensor.type()) && at < tensor.bytes().size(); at += sizeof stored) {
      std::memcpy(static_cast<void*>(&stored), tensor.bytes().data() + at, sizeof stored);
      found |= {std::isnan(convert<double>(stored)), std::isinf(convert<double>(stored))};
    }
  });
  return found;
}

/// Such as the -inf of a mask, which is meant.
NonFinite non_finite_constants(const Command& command) {
  NonFinite found;
  for (const Kernel* kernel : kernels_of(command.operation)) {
    for (const Instruction& instruction : kernel->code) {
      const double value = instruction.opcode == Opcode::Constant
                               ? Scalar{instruction.type, instruction.immediate}.as<double>()
                               : 0;
      found |= {std::isnan(value), std::isinf(value)};
    }
  }
  return found;
}

class Stepper {
 public:
  Stepper(const Tape& tape, SymbolValues symbols, const BufferValues& start, Engine& device, Engine& cpu,
          const StepperOptions& options)
      : tape_(tape),
        symbols_(std::move(symbols)),
        device_(device),
        cpu_(cpu),
        options_(options),
        on_cpu_(start) {
    run_.values = start;
  }

  SteppedRun run(const Commands& commands) {
    std::map<BufferId, const Command*> last_users;
    for (const Command& command : commands) {
      std::ranges::for_each(command.accesses.reads, [&](BufferId id) { last_users[id] = &command; });
    }
    for (const Command& command : commands) {
      step(command);
      std::map<BufferId, std::size_t>& hashes = run_.hashes.emplace_back();
      for (const BufferId id : command.accesses.writes) {
        if (run_.values.contains(id)) {
          hashes[id] = hash_of(run_.values.at(id));
        }
      }
      run_.ends.push_back(run_.commands.size());
      for (const BufferId id : command.accesses.reads) {
        if (last_users.at(id) == &command && tape_.buffers[id].storage == BufferClass::Temporary) {
          run_.values.erase(id);
          on_cpu_.erase(id);
        }
      }
    }
    return std::move(run_);
  }

 private:
  bool holds(BufferId condition) const {
    return run_.values.contains(condition) && run_.values.at(condition).at(0).bits != 0;
  }

  void step_all(const Commands& commands) {
    std::ranges::for_each(commands, [&](const Command& command) { step(command); });
  }

  void step(const Command& command) {
    const auto* call = std::get_if<Call>(&command.operation);
    if (const auto* branch = std::get_if<If>(&command.operation)) {
      step_all(holds(branch->condition) ? branch->then_commands : branch->else_commands);
    } else if (const auto* loop = std::get_if<While>(&command.operation)) {
      while (holds(loop->condition)) {
        device_.synchronize();
        step_all(loop->body);
      }
    } else if (const auto* bind = std::get_if<Bind>(&command.operation)) {
      set_symbol(bind->symbol,
                 checked_value(tape_, command,
                               bind->source ? run_.values.at(*bind->source).at(0).as<std::int64_t>()
                                            : bind->size.evaluate(symbols_)));
    } else if (call != nullptr &&
               device_.registered_kernel(tape_.functions[call->function].kernel) == nullptr) {
      step_all(body_of(*call));
    } else {
      check(command);
    }
  }

  /// Both sides take the device's sizes.
  void set_symbol(SymbolId symbol, std::int64_t value) {
    symbols_[symbol] = value;
    for (BufferValues* side : {&run_.values, &on_cpu_}) {
      std::erase_if(*side, [&](const auto& entry) {
        return evaluate(tape_.buffers[entry.first].shape, symbols_) != entry.second.shape();
      });
    }
  }

  Commands body_of(const Call& call) const {
    const Function& callee = tape_.functions[call.function];
    std::map<BufferId, BufferId> passed;
    const auto pair = [](BufferId inner, BufferId outer) { return std::pair(inner, outer); };
    std::ranges::transform(callee.inputs, call.inputs, std::inserter(passed, passed.end()), pair);
    std::ranges::transform(callee.outputs, call.outputs, std::inserter(passed, passed.end()), pair);
    Commands commands = callee.commands;
    for (Command& command : commands) {
      rename_buffers(command, [&](BufferId id) { return passed.contains(id) ? passed.at(id) : id; });
    }
    return commands;
  }

  std::string describe(const Command& command, const Accesses& accesses) const {
    const auto types = [&](const std::vector<BufferId>& ids) {
      return join(ids, ", ", [&](BufferId id) {
        return to_string(tape_.buffers[id].type, evaluate(tape_.buffers[id].shape, symbols_));
      });
    };
    const auto* composite = std::get_if<Composite>(&command.operation);
    return fmt::format("{} ({}) -> ({})",
                       composite != nullptr ? std::string_view(composite->name) : name_of(command.operation),
                       types(accesses.reads), types(accesses.writes));
  }

  /// Past the plain tolerance, the command is run again in f64 on inputs that are moved by about one
  /// rounding. That shows what cancellation, or a jump as in an argmax, can do to a right answer.
  std::string fault_in(const Command& command, const IsolatedCommand& alone, const NamedTensors& arguments,
                       const NamedTensors& actual, const NamedTensors& expected) {
    const double epsilon = inner_epsilon(command, tape_, options_.tf32);
    const double jitter = epsilon * (epsilon > epsilon_of(DType::F32) ? 1 : 16);
    const auto tolerance = [&](const std::string& name) {
      return with_room_for_sums(std::max(epsilon, epsilon_of(actual.at(name).type())));
    };
    const std::vector<std::string> names = unexplained(actual, expected, tolerance, [&](std::uint64_t trial) {
      return unless_it_faults(alone.widened(std::min(jitter, 2 * epsilon_of(DType::F32)), trial),
                              in_f64(arguments, jitter, trial), {});
    });
    return names.empty() ? ""
                         : fmt::format("in {}, {}", names[0].substr(1),
                                       compare(actual.at(names[0]), expected.at(names[0]), {}).worst);
  }

  /// Inputs that are not the device's own may hold an index that is out of range.
  NamedTensors unless_it_faults(const IsolatedCommand& alone, const NamedTensors& arguments,
                                const NamedTensors& otherwise) {
    try {
      return alone.run(cpu_, arguments);
    } catch (const Error& error) {
      return error.code() == ErrorCode::Fault ? otherwise : throw;
    }
  }

  void note_non_finite(const Command& command, const IsolatedCommand& alone, const NamedTensors& arguments,
                       const NamedTensors& results) {
    NonFinite made;
    std::ranges::for_each(results, [&](const auto& entry) { made |= non_finite_in(entry.second); });
    if ((made.nan && !run_.first_nan) || (made.infinity && !run_.first_overflow)) {
      NonFinite given = non_finite_constants(command);
      std::ranges::for_each(alone.accesses().reads, [&](BufferId id) {
        given |= non_finite_in(arguments.at(IsolatedCommand::name_of(id)));
      });
      run_.first_nan = !run_.first_nan && made.nan && !given.nan ? run_.commands.size() : run_.first_nan;
      run_.first_overflow = !run_.first_overflow && made.infinity && !given.infinity ? run_.commands.size()
                                                                                     : run_.first_overflow;
    }
  }

  /// Its inputs are each off by a rounding already, so this is how far that and its own arithmetic can move
  /// it.
  double rounding_in(const Command& command, const IsolatedCommand& alone, const NamedTensors& arguments,
                     const NamedTensors& actual) {
    const double epsilon = inner_epsilon(command, tape_, options_.tf32);
    double largest = 0;
    for (const auto& [name, wide] :
         unless_it_faults(alone.widened(0, 1), in_f64(arguments, epsilon, 1), {})) {
      largest = std::max(largest, compare(actual.at(name), wide, {}).relative_l2);
    }
    return largest;
  }

  void check(const Command& command) {
    const IsolatedCommand alone(tape_, command, symbols_);
    const NamedTensors arguments = alone.arguments(run_.values);
    const NamedTensors actual = alone.run(device_, arguments);
    const NamedTensors expected = alone.run(cpu_, arguments);
    CommandCheck result{tape_.locations[command.location], describe(command, alone.accesses())};
    bool inherits = false;
    for (const std::vector<BufferId>* set : {&alone.accesses().reads, &alone.accesses().writes}) {
      inherits = inherits || std::ranges::any_of(*set, [&](BufferId id) { return errors_[id] != 0; });
    }
    std::ranges::for_each(alone.accesses().reads,
                          [&](BufferId id) { result.inherited = std::max(result.inherited, errors_[id]); });
    const NamedTensors free =
        inherits ? unless_it_faults(alone, alone.arguments(on_cpu_), expected) : expected;
    for (const BufferId id : alone.accesses().writes) {
      const std::string name = IsolatedCommand::name_of(id);
      const auto error_from = [&](const NamedTensors& others) {
        return same_bytes(actual.at(name), others.at(name))
                   ? 0
                   : compare(actual.at(name), others.at(name), {}).relative_l2;
      };
      const double own = error_from(expected);
      errors_[id] = inherits ? error_from(free) : own;
      result.own = std::max(result.own, own);
      result.total = std::max(result.total, errors_[id]);
      run_.values.insert_or_assign(id, actual.at(name));
      on_cpu_.insert_or_assign(id, free.at(name));
      if (options_.keeps && options_.keeps(result.location, id)) {
        run_.kept.insert_or_assign(
            fmt::format("b{} {} {}", id, to_string(result.location), result.location.op), actual.at(name));
      }
    }
    result.fault = result.own == 0 ? "" : fault_in(command, alone, arguments, actual, expected);
    if (!result.fault.empty() && !run_.reproducer) {
      run_.reproducer = RecordedCall{alone.tape(), alone.tape().functions.back().name, arguments};
    }
    result.rounding = options_.measures_rounding ? rounding_in(command, alone, arguments, actual) : 0;
    note_non_finite(command, alone, arguments, actual);
    run_.commands.push_back(std::move(result));
    if (options_.observes) {
      options_.observes(command, run_.values);
    }
  }

  const Tape& tape_;
  SymbolValues symbols_;
  Engine& device_;
  Engine& cpu_;
  const StepperOptions& options_;
  BufferValues on_cpu_;
  /// Between the two sides' values of each buffer.
  std::map<BufferId, double> errors_;
  SteppedRun run_;
};

}  // namespace

std::size_t hash_of(const HostTensor& tensor) {
  return std::hash<std::string_view>()(SharedBytes{nullptr, tensor.bytes()}.text());
}

SteppedRun step_through(const Tape& tape, FunctionId function, const SymbolValues& symbols,
                        const BufferValues& start, Engine& device, Engine& cpu,
                        const StepperOptions& options) {
  return Stepper(tape, symbols, start, device, cpu, options).run(tape.functions[function].commands);
}

}  // namespace tape
