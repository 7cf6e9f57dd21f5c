// The OpenCL 1.2 back end.
#pragma once

#include "ops/device.h"

namespace tape::opencl {

/// Of every platform, with real GPUs first. Throws if there is none.
std::vector<DeviceInfo> list_devices();
std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& options);

}  // namespace tape::opencl
