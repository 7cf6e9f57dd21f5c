// The CPU back end. Work is done by the time each call returns.
#pragma once

#include "ops/device.h"

namespace tape::cpu {

DeviceInfo describe_device();

std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace tape::cpu
