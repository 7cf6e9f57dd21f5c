// Branches and loops as conditional nodes of one CUDA graph.
#pragma once

#include "ops/cuda/graphs/cuda_executable.h"

namespace tape::cuda {

/// The source of the kernel that reads a condition.
std::string condition_source();

/// Nothing if the driver cannot put this work in conditional nodes.
std::unique_ptr<Executable> join_control(const ControlFlow& flow, Resources& resources);

}  // namespace tape::cuda
