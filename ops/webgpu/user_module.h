// A host's own WGSL or SPIR-V kernels. Argument i is binding i of group 0: a tensor is a storage buffer, and
// a value is a uniform.
#pragma once

#include "ops/portable/portable_device.h"
#include "ops/webgpu/context.h"

namespace tape::webgpu {

std::shared_ptr<Module> load_user_module(const ModuleCode& code, portable::PortableDevice& device,
                                         Context& context);

}  // namespace tape::webgpu
