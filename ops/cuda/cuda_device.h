// The CUDA back end. It links no NVIDIA library: each is loaded when it is first needed.
#pragma once

#include "ops/device.h"

namespace tape::cuda {

/// Throws, giving the reason, if there is no driver or no GPU.
std::vector<DeviceInfo> list_devices();

std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& options);

/// Chooses kernels as a GPU such as "sm_86" would. It needs no driver and no toolkit.
std::unique_ptr<KernelChooser> absent_gpu(std::string_view name, const DeviceOptions& options);

/// Those of the registry.
std::vector<std::string> kernel_names();

}  // namespace tape::cuda
