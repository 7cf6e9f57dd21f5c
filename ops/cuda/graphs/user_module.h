// A user's CUDA source, PTX or cubin, loaded as a module.
#pragma once

#include "ops/cuda/graphs/cuda_executable.h"
#include "ops/user_kernels.h"

namespace tape::cuda {

std::shared_ptr<Module> load_user_module(const ModuleCode& code, Resources& resources);

/// As compile_user_source, with the time that it took.
ModuleInfo compiled_module(const std::string& name, const std::string& source, int architecture,
                           bool contracts);
/// Loads the binary, and notes the module and its target in `info`.
Owned<CUmodule> loaded_module(const std::shared_ptr<Context>& context, ModuleInfo& info);

/// Empty unless its module was loaded from source.
std::string source_of_kernel(const UserKernel& kernel);

std::unique_ptr<Launcher> user_launcher(const Call& call, const Block& block);

}  // namespace tape::cuda
