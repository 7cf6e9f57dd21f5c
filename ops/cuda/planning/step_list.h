// Orders a block's work as steps. A part joins an earlier launch that it is independent of, and small steps
// that stay apart are parallel branches.
#pragma once

#include "ops/codegen/dependencies.h"
#include "ops/cuda/kernels/part_launcher.h"

namespace tape::cuda {

inline constexpr std::uint32_t kLanes = 6;

struct Work {
  Accesses accesses;
  bool faults = false;
  std::uint32_t command = 0;
  bool background = false;
  bool streams = false;
};

struct PlannedSteps {
  std::vector<Step> steps;
  /// By step.
  std::vector<std::unique_ptr<Launcher>> launchers;
};

/// Such a step takes only a few microseconds, mostly waiting.
bool is_small(const Accesses& accesses, const Block& block);

class StepList {
 public:
  StepList(const Block& block, const Target& target, bool in_graph)
      : block_(block), target_(target), in_graph_(in_graph), tracker_(block.buffers) {}

  /// Work is added in an order in which it may run.
  void add(std::unique_ptr<Launcher> launcher, const Work& work);
  void add(Part part, const Work& work);

  PlannedSteps finish();

 private:
  /// The first step that the work may share.
  std::size_t earliest_step(const Work& work);
  void append(std::unique_ptr<Launcher> launcher, PartLauncher* parts, const Work& work);
  void let_parts_overlap();

  const Block& block_;
  const Target& target_;
  bool in_graph_;
  DependencyTracker tracker_;
  /// For each piece of work.
  std::vector<std::size_t> step_of_;
  PlannedSteps planned_;
  /// These two are by step. A step that is not made of parts has null.
  std::vector<StepTraits> traits_;
  std::vector<PartLauncher*> parts_;
};

}  // namespace tape::cuda
