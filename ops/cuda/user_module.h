// A user's CUDA source, PTX or cubin, loaded as a module.
#pragma once

#include "ops/cuda/cuda_executable.h"
#include "ops/user_kernels.h"

namespace tape::cuda {

std::shared_ptr<Module> load_user_module(const ModuleCode& code, Resources& resources);

std::unique_ptr<Launcher> user_launcher(const Call& call, const Block& block);

}  // namespace tape::cuda
