// The WebGPU back end, through wgpu-native.
#pragma once

#include "ops/device.h"

namespace tape::webgpu {

/// With real GPUs first. Throws if there is none.
std::vector<DeviceInfo> list_devices();
std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& options);

}  // namespace tape::webgpu
