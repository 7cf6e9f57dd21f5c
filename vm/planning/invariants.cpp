#include "vm/planning/invariants.h"

#include <algorithm>

#include "ops/definitions/composites/layers/convolution.h"
#include "ops/definitions/composites/print.h"
#include "vm/planning/excerpt.h"
#include "vm/planning/symbols.h"

namespace tape {
namespace {

/// Whether all that it does is to write its results, from what it reads.
bool is_pure(const Command& command) {
  const auto* composite = std::get_if<Composite>(&command.operation);
  if (composite != nullptr) {
    return composite->name != kPrint && !is_collective(command.operation) &&
           std::ranges::all_of(composite->fallback, is_pure);
  }
  return !kernels_of(command.operation).empty() || std::holds_alternative<Matmul>(command.operation);
}

class InvariantFinder {
 public:
  InvariantFinder(const Tape& tape, const Commands& commands, const InvariantRules& rules)
      : tape_(tape), commands_(commands), rules_(rules), varies_(commands.size()) {
    for (std::size_t number = 0; number < commands.size(); ++number) {
      for (const BufferId id : commands[number].accesses.writes) {
        last_writer_[id] = number;
      }
    }
    for (const Command& command : commands) {
      leave_weights_of(command);
    }
    do {
      while (spread_variation()) {
      }
    } while (give_up_largest_results());
  }

  bool varies(std::size_t number) const { return varies_[number]; }

  /// What the commands that vary read of the others' work.
  std::set<BufferId> results() const {
    std::set<BufferId> found;
    for (std::size_t number = 0; number < commands_.size(); ++number) {
      for (const BufferId id : commands_[number].accesses.reads) {
        if (varies_[number] && last_writer_.contains(id) && !varying_.contains(id)) {
          found.insert(id);
        }
      }
    }
    return found;
  }

  Bytes size_of(BufferId id) const {
    return bytes_of(tape_.buffers[id].type, evaluate(tape_.buffers[id].shape));
  }

 private:
  void leave_weights_of(const Command& command) {
    const auto* reader = std::get_if<Composite>(&command.operation);
    if (!rules_.leaves_convolution_weights || reader == nullptr || reader->inputs.size() < 2 ||
        (reader->name != kConvolution && reader->name != kConvolutionInputGradient)) {
      return;
    }
    const auto writer = last_writer_.find(reader->inputs[1].buffer);
    const auto* kernel =
        writer == last_writer_.end() ? nullptr : std::get_if<Kernel>(&commands_[writer->second].operation);
    if (kernel != nullptr && kernel->code.size() == 2) {
      varying_.insert(writer->first);
    }
  }

  bool is_invariant(BufferId id) const {
    const Buffer& buffer = tape_.buffers[id];
    if (buffer.storage == BufferClass::Temporary) {
      return !varying_.contains(id) && is_static(buffer.shape);
    }
    // A packed matrix is never held decoded.
    return buffer.storage == BufferClass::Constant && buffer.encoding.empty() && rules_.is_fixed(id);
  }

  bool can_be_invariant(const Command& command) const {
    const auto holds = [&](BufferId id) { return is_invariant(id); };
    if (!std::ranges::all_of(command.accesses.writes, holds) ||
        !std::ranges::all_of(command.accesses.reads, holds) || !is_pure(command)) {
      return false;
    }
    SymbolSet symbols;
    add_used_symbols({&command, 1}, symbols);
    return symbols.empty();
  }

  /// A buffer varies if a command that varies writes it, or reads it before it is final. Says whether any
  /// more now do.
  bool spread_variation() {
    const std::size_t known = varying_.size();
    for (std::size_t number = 0; number < commands_.size(); ++number) {
      const Accesses& accesses = commands_[number].accesses;
      if (varies_[number] || can_be_invariant(commands_[number])) {
        continue;
      }
      varies_[number] = true;
      varying_.insert(accesses.writes.begin(), accesses.writes.end());
      for (const BufferId id : accesses.reads) {
        if (const auto writer = last_writer_.find(id);
            writer != last_writer_.end() && writer->second > number) {
          varying_.insert(id);
        }
      }
    }
    return varying_.size() > known;
  }

  /// Says whether the results were over the budget.
  bool give_up_largest_results() {
    std::multimap<Bytes, BufferId> by_size;
    std::ranges::for_each(results(), [&](BufferId id) { by_size.emplace(size_of(id), id); });
    const std::size_t known = varying_.size();
    Bytes left = rules_.budget;
    for (const auto& [bytes, id] : by_size) {
      if (bytes > left) {
        varying_.insert(id);
      } else {
        left -= bytes;
      }
    }
    return varying_.size() > known;
  }

  const Tape& tape_;
  const Commands& commands_;
  const InvariantRules& rules_;
  /// By command.
  std::vector<bool> varies_;
  std::set<BufferId> varying_;
  std::map<BufferId, std::size_t> last_writer_;
};

void add_callees(const Commands& commands, const Tape& whole, Tape& part) {
  for (const Command& command : commands) {
    const auto* call = std::get_if<Call>(&command.operation);
    if (call != nullptr && part.functions[call->function].commands.empty()) {
      part.functions[call->function].commands = whole.functions[call->function].commands;
      add_callees(whole.functions[call->function].commands, whole, part);
    }
    for (const Commands* body : bodies_of(command.operation)) {
      add_callees(*body, whole, part);
    }
  }
}

/// The tape in which `function` has these commands, and only its callees have any others.
Tape with_commands(const Tape& tape, const Function& function, Commands commands) {
  Tape part{tape.symbols, tape.locations, tape.buffers, {}};
  for (const Function& each : tape.functions) {
    part.functions.push_back({each.name,
                              each.inputs,
                              each.outputs,
                              each.requirements,
                              {},
                              each.internal,
                              each.kernel,
                              each.stands_for});
  }
  add_callees(commands, tape, part);
  part.functions[&function - tape.functions.data()].commands = std::move(commands);
  return part;
}

}  // namespace

std::optional<SplitFunction> split_invariants(const Tape& tape, const Function& function,
                                              const InvariantRules& rules) {
  const InvariantFinder finder(tape, function.commands, rules);
  const std::set<BufferId> results = finder.results();
  if (results.empty()) {
    return std::nullopt;
  }
  Commands rest;
  Commands invariants;
  for (std::size_t number = 0; number < function.commands.size(); ++number) {
    (finder.varies(number) ? rest : invariants).push_back(function.commands[number]);
  }
  SplitFunction split{with_commands(tape, function, std::move(rest)), {}, {}};
  Excerpt excerpt(tape, split.invariants);
  split.invariants.functions.push_back(
      {function.name, {}, {}, {}, excerpt.add_commands(std::move(invariants))});
  split.buffers.resize(split.invariants.buffers.size());
  for (const auto& [whole, own] : excerpt.buffers()) {
    split.buffers[own] = whole;
    if (results.contains(whole)) {
      split.invariants.buffers[own].storage = BufferClass::Output;
      split.rest.buffers[whole].storage = BufferClass::Constant;
      split.result_bytes += finder.size_of(whole);
    }
  }
  return split;
}

}  // namespace tape
