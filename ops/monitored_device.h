// A device that counts and limits its memory, and can report each call before passing it on.
#pragma once

#include <atomic>

#include "ops/device.h"

namespace tape {

/// A device and its siblings share one.
struct DeviceMonitor {
  std::function<void(const std::string& line)> trace = {};
  /// 0 means no limit.
  Bytes memory_limit = 0;
  std::atomic<Bytes> memory_in_use = 0;
};

std::unique_ptr<Device> monitored(std::unique_ptr<Device> device, std::shared_ptr<DeviceMonitor> monitor);
std::unique_ptr<Device> with_tracing(std::unique_ptr<Device> device,
                                     std::function<void(const std::string&)> trace);

}  // namespace tape
