// Memory on a device that has buffer objects in place of pointers.
#pragma once

#include <map>
#include <mutex>

#include "ops/device.h"

namespace tape::portable {

/// The buffers of one context, which any thread may use. Each gets an address that is never used again.
class Allocations {
 public:
  /// `handle` owns a new buffer, and keeps this object alive.
  std::shared_ptr<Memory> add(std::shared_ptr<void> handle, Bytes size);
  /// Device::adopt. A buffer of another context cannot be used, so only ours are taken.
  std::shared_ptr<Memory> adopt(std::shared_ptr<void> handle, Bytes size);
  /// What the whole buffer was allocated for.
  Bytes size_of(const Memory& memory);

 private:
  struct Extent {
    std::uintptr_t address;
    Bytes size;
  };

  std::mutex mutex_;
  std::map<void*, Extent> live_;
  std::uintptr_t next_address_ = kMemoryAlignment;
};

}  // namespace tape::portable
