// Launches of generated kernels, within the adapter's limits.
#pragma once

#include "ops/portable/portable_device.h"
#include "ops/webgpu/context.h"

namespace tape::webgpu {

/// Throws if the kernel needs more of one buffer than can be bound. If it needs too many buffers, the
/// smallest are copied into one before each launch, and back after it.
std::unique_ptr<portable::Launcher> generated_launcher(PrintedKernel kernel, const Block& block,
                                                       Context& context);

/// Compiles what that gave, and puts all their numbers into one buffer.
void compile_launchers(std::span<portable::Launcher* const> launchers, Context& context);

}  // namespace tape::webgpu
