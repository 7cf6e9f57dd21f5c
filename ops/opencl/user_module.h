// A host's own OpenCL C kernels.
#pragma once

#include "ops/opencl/context.h"
#include "ops/portable/portable_device.h"

namespace tape::opencl {

/// Where a module's kernels run.
struct ModuleOwner {
  portable::PortableDevice& device;
  Context& context;
  cl_command_queue queue;
};

std::shared_ptr<Module> load_user_module(const ModuleCode& code, const ModuleOwner& owner);

}  // namespace tape::opencl
