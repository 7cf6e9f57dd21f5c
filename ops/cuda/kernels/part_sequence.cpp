#include "ops/cuda/kernels/part_sequence.h"

#include <algorithm>

namespace tape::cuda {

PartSequence::PartSequence(std::vector<Part> parts, Bytes workspace, const std::vector<BufferId>& writes,
                           bool dependent_launch)
    : workspace_(workspace) {
  for (Part& part : parts) {
    passes_.emplace_back(std::move(part));
    if (dependent_launch && passes_.size() > 1) {
      passes_.back().overlap([&](BufferId id) { return std::ranges::count(writes, id) == 0; });
    }
  }
}

std::vector<std::string> PartSequence::take_sources() {
  std::vector<std::string> sources;
  for (PartLauncher& pass : passes_) {
    std::ranges::move(pass.take_sources(), std::back_inserter(sources));
  }
  return sources;
}

void PartSequence::use_functions(std::span<const CUfunction> functions) {
  for (std::size_t index = 0; index < passes_.size(); ++index) {
    passes_[index].use_functions(functions.subspan(index));
  }
}

void PartSequence::bind(const Bindings& bindings, Placement workspace) {
  std::ranges::for_each(passes_, [&](PartLauncher& pass) { pass.bind(bindings, workspace); });
}

void PartSequence::enqueue(CUstream stream) {
  std::ranges::for_each(passes_, [&](PartLauncher& pass) { pass.enqueue(stream); });
}

void PartSequence::enqueue_alone(CUstream stream) {
  passes_[0].enqueue_alone(stream);
  std::ranges::for_each(std::span(passes_).subspan(1), [&](PartLauncher& pass) { pass.enqueue(stream); });
}

}  // namespace tape::cuda
