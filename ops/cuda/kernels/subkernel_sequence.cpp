#include "ops/cuda/kernels/subkernel_sequence.h"

#include <algorithm>

namespace tape::cuda {

SubkernelSequence::SubkernelSequence(std::vector<Subkernel> subkernels, Bytes workspace,
                                     const std::vector<BufferId>& writes, bool dependent_launch)
    : workspace_(workspace) {
  for (Subkernel& subkernel : subkernels) {
    if (subkernel.shares_launch) {
      passes_.back().add(std::move(subkernel));
    } else {
      passes_.emplace_back(std::move(subkernel));
    }
  }
  for (std::size_t index = 1; dependent_launch && index < passes_.size(); ++index) {
    passes_[index].overlap([&](BufferId id) { return std::ranges::count(writes, id) == 0; });
  }
}

std::vector<std::string> SubkernelSequence::take_sources() {
  std::vector<std::string> sources;
  for (SubkernelLauncher& pass : passes_) {
    std::ranges::move(pass.take_sources(), std::back_inserter(sources));
  }
  return sources;
}

void SubkernelSequence::use_functions(std::span<const CUfunction> functions) {
  for (std::size_t index = 0; index < passes_.size(); ++index) {
    passes_[index].use_functions(functions.subspan(index));
  }
}

void SubkernelSequence::bind(const Bindings& bindings, Placement workspace) {
  std::ranges::for_each(passes_, [&](SubkernelLauncher& pass) { pass.bind(bindings, workspace); });
}

void SubkernelSequence::enqueue(CUstream stream) {
  std::ranges::for_each(passes_, [&](SubkernelLauncher& pass) { pass.enqueue(stream); });
}

void SubkernelSequence::enqueue_alone(CUstream stream) {
  passes_[0].enqueue_alone(stream);
  std::ranges::for_each(std::span(passes_).subspan(1),
                        [&](SubkernelLauncher& pass) { pass.enqueue(stream); });
}

}  // namespace tape::cuda
