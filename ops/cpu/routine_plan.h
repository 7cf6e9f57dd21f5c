// Chooses a routine for each command of a block, and offers each the kernel that could be its epilogue.
#pragma once

#include "ops/cpu/routine.h"

namespace tape::cpu {

struct RoutinePlan {
  /// In the order in which they run, with a step for each.
  std::vector<std::unique_ptr<Routine>> routines;
  std::vector<Step> steps;
  /// In the order of the commands.
  std::vector<KernelChoice> choices;
};

RoutinePlan plan_routines(const Block& block, const TileMath& math, const VectorLoops* vectors, int threads);

}  // namespace tape::cpu
