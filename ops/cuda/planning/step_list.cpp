#include "ops/cuda/planning/step_list.h"

#include <algorithm>

#include "ops/cuda/kernels/subkernel_sequence.h"

namespace tape::cuda {
namespace {

/// How many steps a subkernel tries to join, which keeps planning linear.
constexpr std::size_t kJoinReach = 32;

}  // namespace

std::size_t StepList::earliest_step(const Launch& work) {
  std::size_t earliest = 0;
  for (const std::uint32_t needed : tracker_.add(work.accesses, work.faults)) {
    earliest = std::max(earliest, step_of_[needed] + 1);
  }
  return earliest;
}

void StepList::append(std::unique_ptr<Launcher> launcher, SubkernelLauncher* subkernels, const Launch& work,
                      std::uint32_t command) {
  step_of_.push_back(planned_.steps.size());
  planned_.steps.push_back({work.accesses, launcher->workspace(), 0, {}, command});
  planned_.launchers.push_back(std::move(launcher));
  traits_.push_back({work.faults, is_small(work.accesses, block_), work.background, work.streams});
  subkernels_.push_back(subkernels);
}

void StepList::add(Launch launch, std::uint32_t command) {
  auto* subkernels = std::get_if<std::vector<Subkernel>>(&launch.work);
  if (subkernels != nullptr && subkernels->size() == 1 && launch.workspace == 0) {
    add_subkernel(std::move(subkernels->front()), launch, command);
    return;
  }
  earliest_step(launch);
  append(subkernels != nullptr ? std::make_unique<SubkernelSequence>(std::move(*subkernels), launch.workspace,
                                                                     launch.accesses.writes, overlaps())
                               : std::move(std::get<std::unique_ptr<Launcher>>(launch.work)),
         nullptr, launch, command);
}

void StepList::add_subkernel(Subkernel subkernel, const Launch& work, std::uint32_t command) {
  const bool small = is_small(work.accesses, block_);
  const std::size_t count = subkernels_.size();
  const std::size_t first = earliest_step(work);
  // Large work stays where it is, so that its memory is not held for longer.
  for (std::size_t step = first; in_graph_ && step < count; ++step) {
    if (!small || step == first + kJoinReach) {
      step = count - 1;
    }
    if (subkernels_[step] != nullptr && subkernels_[step]->has_room_for(subkernel, target_)) {
      subkernels_[step]->add(std::move(subkernel));
      add_to(planned_.steps[step].accesses, work.accesses);
      traits_[step] = {traits_[step].faults || work.faults, traits_[step].small && small};
      step_of_.push_back(step);
      return;
    }
  }
  auto launcher = std::make_unique<SubkernelLauncher>(std::move(subkernel));
  SubkernelLauncher* subkernels = launcher.get();
  append(std::move(launcher), subkernels, work, command);
}

/// A launch of subkernels lets the next one start only once all before it have ended. A library makes no such
/// promise.
void StepList::let_subkernels_overlap() {
  std::map<std::uint32_t, std::size_t> last_in_lane;
  for (std::size_t index = 0; index < subkernels_.size(); ++index) {
    const Step& step = planned_.steps[index];
    const auto ahead = last_in_lane.find(step.lane);
    if (ahead != last_in_lane.end() && step.waits.empty()) {
      const std::vector<BufferId>& written = planned_.steps[ahead->second].accesses.writes;
      planned_.launchers[index]->overlap([&](BufferId id) {
        return block_.buffers[id].storage == BufferClass::Constant ||
               (planned_.launchers[ahead->second]->is_made_of_subkernels() &&
                !std::ranges::binary_search(written, id));
      });
    }
    last_in_lane[step.lane] = index;
  }
}

PlannedSteps StepList::finish() {
  if (in_graph_) {
    assign_lanes(planned_.steps, traits_, block_.buffers, kLanes);
  }
  if (overlaps()) {
    let_subkernels_overlap();
  }
  return std::move(planned_);
}

}  // namespace tape::cuda
