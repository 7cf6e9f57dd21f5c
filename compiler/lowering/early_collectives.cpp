#include "compiler/lowering/early_collectives.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ops/codegen/dependencies.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/definitions/op_definition.h"

namespace tape::compiler {

Commands with_early_collectives(Commands commands, const std::vector<Buffer>& buffers) {
  std::set<BufferId> sent;
  for (const Command& command : commands) {
    if (tape::is_collective(command.operation)) {
      sent.insert(command.accesses.reads.begin(), command.accesses.reads.end());
    }
  }
  if (sent.empty()) {
    return commands;
  }
  // Each command goes after the one that is its anchor. Those that stay are their own.
  DependencyTracker tracker(buffers);
  std::vector<std::int64_t> anchors;
  std::int64_t last_collective = -1;
  for (const Command& command : commands) {
    const bool travels = tape::is_collective(command.operation);
    const bool feeds =
        std::holds_alternative<Kernel>(command.operation) &&
        std::ranges::all_of(command.accesses.writes, [&](BufferId id) { return sent.contains(id); });
    std::int64_t anchor = travels ? last_collective : feeds ? -1 : std::ssize(anchors);
    for (const std::uint32_t needed : tracker.add(command.accesses, can_fault(command.operation))) {
      anchor = std::max(anchor, anchors[needed]);
    }
    anchors.push_back(anchor);
    // A branch or a loop may hold collectives too.
    last_collective = travels || is_control(command.operation) ? anchor : last_collective;
  }
  std::vector<std::size_t> order(commands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return anchors[index]; });
  Commands sorted;
  std::ranges::transform(order, std::back_inserter(sorted),
                         [&](std::size_t index) { return std::move(commands[index]); });
  return sorted;
}

}  // namespace tape::compiler
