// Runs a ring's kernel.
#pragma once

#include "ops/cuda/graphs/cuda_executable.h"
#include "ops/ring.h"

namespace tape::cuda {

std::shared_ptr<Resident> make_resident(const RingFunction& function, Resources& resources);

}  // namespace tape::cuda
