// Device::draw as a generated kernel, which computes what ops/definitions/philox.h does.
#pragma once

#include "ops/device.h"

namespace tape::portable {

/// This waits for the device.
void draw_with_kernel(Device& device, Placement to, std::int64_t count, const RandomDraw& draw);

}  // namespace tape::portable
