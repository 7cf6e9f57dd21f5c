// Every way in which the CUDA back end can run a command.
#pragma once

#include "ops/cuda/kernels/candidate.h"

namespace tape::cuda {

/// Of two candidates that take a command, the earlier one is the faster.
std::span<const Candidate> candidates();

}  // namespace tape::cuda
