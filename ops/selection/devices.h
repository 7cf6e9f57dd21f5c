// Finds and opens devices across all the back ends in this build.
#pragma once

#include "ops/device.h"

namespace tape {

/// In order of preference. A back end with nothing to offer has one entry, whose `problem` says why.
std::vector<DeviceInfo> list_devices();

/// The NVIDIA GPUs that "auto" would take if it could, each with its problem.
std::vector<DeviceInfo> passed_over_gpus();

/// `id` is "auto", "cpu", "cuda[:N]", "opencl[:N]" or "webgpu[:N]". Only "auto" falls back, and never to a
/// device that is software.
std::unique_ptr<Device> open_device(std::string_view id, const DeviceOptions& options = {});

/// The kernels that the device's back end chooses among, if it lists them.
std::vector<std::string> kernel_names(const DeviceInfo& device);

/// Chooses kernels as an NVIDIA GPU such as "sm_86" would. It needs no such card.
std::unique_ptr<KernelChooser> absent_gpu(std::string_view name, const DeviceOptions& options = {});

}  // namespace tape
