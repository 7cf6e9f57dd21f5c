// The checksums of a tape's weights. Reading a tape only maps them, so they are compared where they are used.
#pragma once

#include "schema/tape.h"

namespace tape {

/// XXH3, of 64 bits and with no seed.
std::uint64_t checksum_of(std::span<const std::byte> bytes);

/// The checksum of the buffer's data. Throws if its file gave another.
std::uint64_t verified_checksum(const Buffer& buffer);

}  // namespace tape
