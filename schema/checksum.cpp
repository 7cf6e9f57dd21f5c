#include "schema/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tape {

std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::uint64_t verified_checksum(const Buffer& buffer) {
  const std::uint64_t found = checksum_of(buffer.fill.data.bytes());
  if (found != buffer.fill.checksum.value_or(found)) {
    fail(ErrorCode::BadTape, "the tape is damaged: the data of {} does not match its checksum",
         buffer.name.empty() ? "a constant" : fmt::format("'{}'", buffer.name));
  }
  return found;
}

}  // namespace tape
