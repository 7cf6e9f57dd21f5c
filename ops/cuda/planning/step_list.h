// Orders a block's work as steps. A subkernel joins an earlier launch that it is independent of, and small
// steps that stay apart are parallel branches.
#pragma once

#include "ops/codegen/dependencies.h"
#include "ops/cuda/kernels/candidate.h"
#include "ops/cuda/kernels/subkernel_launcher.h"

namespace tape::cuda {

inline constexpr std::uint32_t kLanes = 6;

struct PlannedSteps {
  std::vector<Step> steps;
  /// By step.
  std::vector<std::unique_ptr<Launcher>> launchers;
  std::vector<KernelChoice> choices;
};

class StepList {
 public:
  StepList(const Block& block, const Target& target, bool in_graph)
      : block_(block), target_(target), in_graph_(in_graph), tracker_(block.buffers) {}

  /// Launches are added in an order in which they may run. `command` is the block's.
  void add(Launch launch, std::uint32_t command);

  PlannedSteps finish();

 private:
  /// The first step that the work may share.
  std::size_t earliest_step(const Launch& work);
  void add_subkernel(Subkernel subkernel, const Launch& work, std::uint32_t command);
  void append(std::unique_ptr<Launcher> launcher, SubkernelLauncher* subkernels, const Launch& work,
              std::uint32_t command);
  bool overlaps() const { return in_graph_ && target_.gpu.dependent_launch; }
  void let_subkernels_overlap();

  const Block& block_;
  const Target& target_;
  bool in_graph_;
  DependencyTracker tracker_;
  /// For each piece of work.
  std::vector<std::size_t> step_of_;
  PlannedSteps planned_;
  /// These two are by step. A step that no subkernel can join has null.
  std::vector<StepTraits> traits_;
  std::vector<SubkernelLauncher*> subkernels_;
};

}  // namespace tape::cuda
