// Device memory, which is the host's, with a record of what is allocated.
#pragma once

#include <cstdint>
#include <memory>

namespace tape::simulator {

struct Extent {
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  bool holds(std::uint64_t address, std::uint64_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
};

/// It is aligned to 256 bytes and filled with ones, which are a NaN in every float type. Null if it is too
/// large.
std::shared_ptr<std::byte> allocate(std::size_t size);

/// The allocation that holds these bytes. Throws if there is none.
Extent allocation_of(std::uint64_t address, std::uint64_t bytes);

inline constexpr std::size_t kDeviceMemory = std::size_t{4} << 30;

}  // namespace tape::simulator
