// The CUDA back end. It links no NVIDIA library: each is loaded when it is first needed.
#pragma once

#include "ops/device.h"

namespace tape::cuda {

/// Throws, giving the reason, if there is no driver or no GPU.
std::vector<DeviceInfo> list_devices();

std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& options);

}  // namespace tape::cuda
