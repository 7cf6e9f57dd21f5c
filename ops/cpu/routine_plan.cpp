#include "ops/cpu/routine_plan.h"

#include <set>

#include "ops/codegen/dependencies.h"
#include "ops/codegen/epilogue_pairing.h"
#include "ops/codegen/fallbacks.h"
#include "ops/cpu/weight_copies.h"

namespace tape::cpu {
namespace {

class RoutinePlanner {
 public:
  RoutinePlanner(const Block& block, const TileMath& math, const VectorLoops* vectors, int threads)
      : block_(block),
        math_(math),
        vectors_(vectors),
        threads_(threads),
        copies_(find_weight_copies(block)) {}

  RoutinePlan run() {
    std::set<std::uint32_t> skipped;
    for (const auto& [reader, found] : copies_) {
      skipped.insert(found.copy);
    }
    for (std::uint32_t number = 0; number < block_.commands.size(); ++number) {
      const Command& command = block_.commands[number];
      if (skipped.contains(number)) {
        plan_.choices.push_back({number, "packed-weights", true});
      } else if (auto waiting = waiting_.extract(number)) {
        plan_.choices.push_back({number, waiting.mapped().choice.kernel, true});
        add(std::move(waiting.mapped()));
      } else if (const auto* matmul = std::get_if<Matmul>(&command.operation);
                 matmul != nullptr && (matmul->prologue || matmul->epilogue)) {
        add_parts(number, *matmul);
      } else {
        add_command(number);
      }
    }
    std::ranges::stable_sort(plan_.choices, {}, &KernelChoice::command);
    return std::move(plan_);
  }

 private:
  struct Chosen {
    KernelChoice choice;
    Accesses accesses;
    std::unique_ptr<Routine> routine = nullptr;

    bool fuses() const { return routine && routine->fuses_epilogue(); }
  };

  const Command& command_at(std::uint32_t number) const {
    return copies_.contains(number) ? copies_.at(number).reader : block_.commands[number];
  }

  Chosen chosen_for(std::uint32_t number, const Command& command, const Command* follower = nullptr,
                    bool result_is_read_later = true) const {
    Chosen chosen{{number, ""}, command.accesses};
    const Kernel* epilogue = follower != nullptr ? &std::get<Kernel>(follower->operation) : nullptr;
    chosen.routine =
        choose_routine({command.operation, block_, math_, vectors_, threads_, epilogue, result_is_read_later},
                       chosen.choice);
    if (follower != nullptr && chosen.fuses()) {
      add_to(chosen.accesses, follower->accesses);
    }
    return chosen;
  }

  void add_parts(std::uint32_t number, const Matmul& matmul) {
    const Commands parts = parts_of(block_.commands[number]);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const bool has_follower = matmul.epilogue && part + 2 == parts.size();
      Chosen chosen = chosen_for(number, parts[part], has_follower ? &parts.back() : nullptr, false);
      part += chosen.fuses() ? 1 : 0;
      add(std::move(chosen));
    }
  }

  /// A routine runs in its epilogue's place. Of two that want one epilogue, the earlier runs without it.
  void add_command(std::uint32_t number) {
    const Command& command = command_at(number);
    const std::optional<std::size_t> consumer = consumer_of(block_.commands, number);
    if (!consumer) {
      return add(chosen_for(number, command));
    }
    const BufferId result = first_result_of(command.operation)->buffer;
    const bool is_read_later = block_.buffers[result].storage != BufferClass::Temporary ||
                               result >= block_.uses.size() || block_.uses[result] > 2;
    Chosen chosen = chosen_for(number, command, &block_.commands[*consumer], is_read_later);
    if (!chosen.fuses()) {
      return add(std::move(chosen));
    }
    if (auto earlier = waiting_.extract(*consumer)) {
      const std::uint32_t other = earlier.mapped().choice.command;
      add(chosen_for(other, command_at(other)));
    }
    waiting_.emplace(*consumer, std::move(chosen));
  }

  void add(Chosen chosen) {
    if (chosen.routine) {
      plan_.steps.push_back(
          {std::move(chosen.accesses), chosen.routine->workspace(threads_), 0, {}, chosen.choice.command});
      plan_.routines.push_back(std::move(chosen.routine));
    }
    plan_.choices.push_back(std::move(chosen.choice));
  }

  const Block& block_;
  const TileMath& math_;
  const VectorLoops* vectors_;
  int threads_;
  std::map<std::uint32_t, WeightCopy> copies_;
  /// By the number of the epilogue.
  std::map<std::size_t, Chosen> waiting_;
  RoutinePlan plan_;
};

}  // namespace

RoutinePlan plan_routines(const Block& block, const TileMath& math, const VectorLoops* vectors, int threads) {
  return RoutinePlanner(block, math, vectors, threads).run();
}

}  // namespace tape::cpu
