// A device that reports each call before passing it on.
#pragma once

#include "ops/device.h"

namespace tape {

using TraceSink = std::function<void(const std::string& line)>;

std::unique_ptr<Device> with_tracing(std::unique_ptr<Device> device, TraceSink sink);

}  // namespace tape
