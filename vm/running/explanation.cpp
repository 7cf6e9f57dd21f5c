#include "vm/running/explanation.h"

#include <algorithm>

#include "vm/planning/stages.h"
#include "vm/planning/symbols.h"
#include "vm/running/expansion.h"

namespace tape {
namespace {

class Explainer {
 public:
  Explainer(KernelChooser& chooser, const Expansion& expansion, const SymbolValues& symbols,
            bool batch_invariant)
      : chooser_(chooser), expansion_(expansion), symbols_(symbols), batch_invariant_(batch_invariant) {}

  std::vector<ExplainedCommand> run() {
    for (const Command& composite : expansion_.declined) {
      add_block({composite});
    }
    add(expansion_.commands);
    return std::move(explained_);
  }

 private:
  void add(const Commands& commands) {
    Commands straight;
    for (const Command& command : commands) {
      if (!is_control(command.operation)) {
        straight.push_back(command);
        continue;
      }
      add_block(std::exchange(straight, {}));
      std::ranges::for_each(bodies_of(command.operation), [&](const Commands* body) { add(*body); });
    }
    add_block(std::move(straight));
  }

  void add_block(Commands commands) {
    const Block block{
        expansion_.buffers, symbols_,        std::move(commands), expansion_.user_launches.data(), {},
        expansion_.uses,    batch_invariant_};
    const std::size_t first = explained_.size();
    for (const Command& command : block.commands) {
      explained_.push_back({command, {}});
    }
    for (KernelChoice& choice : chooser_.explain(block)) {
      explained_[first + choice.command].choices.push_back(std::move(choice));
    }
  }

  KernelChooser& chooser_;
  const Expansion& expansion_;
  const SymbolValues& symbols_;
  bool batch_invariant_;
  std::vector<ExplainedCommand> explained_;
};

std::vector<ExplainedCommand> explain_whole(const Engine& engine, KernelChooser& chooser, const Tape& tape,
                                            FunctionId function, const SymbolValues& symbols,
                                            bool batch_invariant = false) {
  const ExpansionRules rules{
      [&](const Composite& composite) {
        return chooser.supports(composite, {tape.buffers, symbols, {}, nullptr, {}, {}, batch_invariant});
      },
      [](LocationId location) { return location; }};
  return Explainer(chooser, expand(engine, tape, function, symbols, rules), symbols, batch_invariant).run();
}

/// With the buffers and locations of the whole tape.
std::vector<ExplainedCommand> explain_stage(const Engine& engine, KernelChooser& chooser, const Stage& stage,
                                            const SymbolValues& symbols) {
  std::vector<ExplainedCommand> explained;
  try {
    explained = explain_whole(engine, chooser, stage.tape, stage.function(), symbols);
  } catch (const Error& error) {
    // No run need give the sizes that were made up for it.
    return error.code() == ErrorCode::BadTape || error.code() == ErrorCode::BadInput ? explained : throw;
  }
  for (ExplainedCommand& each : explained) {
    rename_buffers(each.command,
                   [&](BufferId id) { return id < stage.buffers.size() ? stage.buffers[id] : id; });
    each.command.location = stage.locations[each.command.location];
  }
  return explained;
}

}  // namespace

std::vector<ExplainedCommand> explain(const Engine& engine, KernelChooser& chooser, const Tape& tape,
                                      FunctionId function, const SymbolValues& symbols) {
  const Function& chosen = function_to_run(engine, tape, function);
  const SymbolSet computed = computed_symbols(chosen.commands);
  if (computed.empty()) {
    return explain_whole(engine, chooser, tape, function, symbols);
  }
  SymbolValues usual = symbols;
  for (const SymbolId id : computed) {
    usual[id] = std::clamp(kUsualSize, tape.symbols[id].lower, tape.symbols[id].upper);
  }
  std::vector<ExplainedCommand> explained;
  for (const Stage& stage : stages_of(tape, chosen)) {
    std::ranges::move(explain_stage(engine, chooser, stage, usual), std::back_inserter(explained));
  }
  return explained;
}

bool can_be_batch_invariant(const Engine& engine, KernelChooser& chooser, const Tape& tape,
                            FunctionId function, const SymbolValues& symbols) {
  // A composite with no kernel is judged by the commands of its fallback.
  const auto grants = [](const KernelChoice& choice) {
    return choice.batch_invariant || choice.kernel.empty();
  };
  return computed_symbols(function_to_run(engine, tape, function).commands).empty() &&
         std::ranges::all_of(explain_whole(engine, chooser, tape, function, symbols, true),
                             [&](const ExplainedCommand& each) {
                               return !each.choices.empty() && std::ranges::all_of(each.choices, grants);
                             });
}

}  // namespace tape
