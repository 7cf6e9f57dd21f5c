#include "tests/simulator/memory.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "base/error.h"

namespace tape::simulator {
namespace {

struct Allocations {
  std::mutex mutex;
  /// Sizes by start, with the highest start first.
  std::map<std::uint64_t, std::uint64_t, std::greater<>> sizes;
  std::size_t total = 0;
};

/// It is never destroyed, since a program's statics may hold device memory.
Allocations& allocations() {
  static auto* const kAll = new Allocations();
  return *kAll;
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t size) {
  const std::lock_guard lock(allocations().mutex);
  if (size > kDeviceMemory - allocations().total) {
    return nullptr;
  }
  auto* start = static_cast<std::byte*>(std::aligned_alloc(256, size / 256 * 256 + 256));
  std::memset(start, 0xff, size);
  allocations().sizes[std::bit_cast<std::uint64_t>(start)] = size;
  allocations().total += size;
  return {start, [size](std::byte* held) {
            const std::lock_guard held_lock(allocations().mutex);
            allocations().sizes.erase(std::bit_cast<std::uint64_t>(held));
            allocations().total -= size;
            std::free(held);
          }};
}

Extent allocation_of(std::uint64_t address, std::uint64_t bytes) {
  const std::lock_guard lock(allocations().mutex);
  const auto found = allocations().sizes.lower_bound(address);
  if (found == allocations().sizes.end() || !Extent{found->first, found->second}.holds(address, bytes)) {
    fail(ErrorCode::Device, "{} bytes at {:#x} are not allocated", bytes, address);
  }
  return {found->first, found->second};
}

}  // namespace tape::simulator
