#include "ops/cuda/planning/step_plan.h"

#include <algorithm>

#include "ops/codegen/epilogue_pairing.h"
#include "ops/cuda/planning/registry.h"
#include "ops/definitions/composites/prefix_sum.h"
#include "ops/definitions/composites/sort.h"
#include "ops/definitions/composites/threshold.h"

namespace tape::cuda {
namespace {

/// Whether the command rounds nothing, so that all kernels give it the same bits.
bool is_exact(const Request& request) {
  const Composite* sums = request.composite(kPrefixSum);
  return sums != nullptr ? !is_float(request.type_of(sums->outputs[0]))
                         : std::ranges::any_of(std::array{kSort, kTopK, kThreshold},
                                               [&](auto name) { return request.composite(name) != nullptr; });
}

class StepPlanner {
 public:
  StepPlanner(const Block& block, const Target& target, Libraries& libraries, bool in_graph)
      : block_(block), target_(target), libraries_(libraries), steps_(block, target, in_graph) {
    for (std::uint32_t number = 0; number < block.commands.size(); ++number) {
      Operation operation = block.commands[number].operation;
      if (auto* matmul = std::get_if<Matmul>(&operation); matmul != nullptr && matmul->prologue) {
        commands_.push_back(Command::of(std::move(*matmul->prologue)));
        numbers_.push_back(number);
        matmul->prologue.reset();
      }
      commands_.push_back(Command::of(std::move(operation)));
      numbers_.push_back(number);
    }
  }

  PlannedSteps run() {
    for (std::size_t next = 0; next < commands_.size();) {
      next += waiting_.contains(next) ? add_waiting(next) : add_command(next);
    }
    PlannedSteps planned = steps_.finish();
    std::ranges::stable_sort(choices_, {}, &KernelChoice::command);
    planned.choices = std::move(choices_);
    return planned;
  }

 private:
  struct Chosen {
    std::size_t index;
    KernelChoice choice;
    std::optional<Plan> plan = {};
  };

  bool has_other_readers(BufferId result) const {
    return block_.buffers[result].storage != BufferClass::Temporary || result >= block_.uses.size() ||
           block_.uses[result] > 2;
  }

  /// A plan runs no command that waits to be another's epilogue.
  Request request_for(std::size_t index) const {
    const auto taken = waiting_.upper_bound(index);
    const std::size_t end = taken == waiting_.end() ? commands_.size() : taken->first;
    return {std::span(commands_).subspan(index, end - index), block_, target_, libraries_};
  }

  Chosen chosen_for(const Request& request, std::size_t index) const {
    Chosen chosen{index, {.command = numbers_[index], .kernel = ""}};
    chosen.plan = choose(candidates(), request, chosen.choice);
    chosen.choice.batch_invariant = chosen.plan && (chosen.plan->batch_invariant || is_exact(request));
    return chosen;
  }

  /// Gives the number of commands that it has dealt with.
  std::size_t add_command(std::size_t index) {
    const auto* matmul = std::get_if<Matmul>(&commands_[index].operation);
    const Kernel* own_epilogue = matmul != nullptr && matmul->epilogue ? &*matmul->epilogue : nullptr;
    Request request = request_for(index);
    request.epilogue = own_epilogue;
    request.result_is_read_later = own_epilogue == nullptr;
    const std::size_t consumer = consumer_of(commands_, index).value_or(index);
    if (own_epilogue == nullptr && consumer != index) {
      request.epilogue = &std::get<Kernel>(commands_[consumer].operation);
      request.result_is_read_later = has_other_readers(first_result_of(commands_[index].operation)->buffer);
    }
    Chosen chosen = chosen_for(request, index);
    const bool fuses = chosen.plan && chosen.plan->fuses_epilogue;
    if (fuses && own_epilogue == nullptr) {
      wait_for(consumer, std::move(chosen));
      return 1;
    }
    const std::size_t count = add(std::move(chosen));
    if (own_epilogue != nullptr && !fuses) {
      const Command alone = Command::of(*own_epilogue);
      add(chosen_for({{&alone, 1}, block_, target_, libraries_}, index));
    }
    return count;
  }

  /// A plan runs in its epilogue's place. Of two that want one epilogue, the earlier runs without it.
  void wait_for(std::size_t consumer, Chosen chosen) {
    if (auto earlier = waiting_.extract(consumer)) {
      const std::size_t index = earlier.mapped().index;
      add(chosen_for({{&commands_[index], 1}, block_, target_, libraries_}, index));
    }
    waiting_.emplace(consumer, std::move(chosen));
  }

  std::size_t add_waiting(std::size_t consumer) {
    Chosen chosen = std::move(waiting_.extract(consumer).mapped());
    choices_.push_back({numbers_[consumer], chosen.choice.kernel, true, {}, chosen.choice.batch_invariant});
    return add(std::move(chosen));
  }

  std::size_t add(Chosen chosen) {
    choices_.push_back(chosen.choice);
    if (!chosen.plan) {
      return 1;
    }
    for (std::size_t later = 1; later < chosen.plan->commands; ++later) {
      choices_.push_back(
          {numbers_[chosen.index + later], chosen.choice.kernel, true, {}, chosen.choice.batch_invariant});
    }
    for (Launch& launch : chosen.plan->launches) {
      const std::uint32_t number = numbers_[chosen.index + launch.command];
      steps_.add(std::move(launch), number);
    }
    return chosen.plan->commands;
  }

  const Block& block_;
  const Target& target_;
  Libraries& libraries_;
  StepList steps_;
  /// The block's commands with prologues set apart, and the number that each has there.
  Commands commands_;
  std::vector<std::uint32_t> numbers_;
  /// By the epilogue that each has fused.
  std::map<std::size_t, Chosen> waiting_;
  std::vector<KernelChoice> choices_;
};

}  // namespace

bool has_kernel_for(const Composite& composite, const Block& block, const Target& target,
                    Libraries& libraries) {
  const Command command = Command::of(composite);
  KernelChoice ignored;
  return choose(candidates(), Request{{&command, 1}, block, target, libraries}, ignored).has_value();
}

PlannedSteps plan_steps(const Block& block, const Target& target, Libraries& libraries, bool in_graph) {
  return StepPlanner(block, target, libraries, in_graph).run();
}

}  // namespace tape::cuda
