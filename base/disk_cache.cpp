#include "base/disk_cache.h"

#include <zlib.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace tape {
namespace {

constexpr std::size_t kChecksumDigits = 8;

std::string checksum_of(std::string_view bytes) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string heading_of(const std::string& key) { return fmt::format("{}\n{}", key.size(), key); }

std::string default_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const char* chosen = std::getenv("TAPE_CACHE_DIR");
  const char* caches = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (chosen != nullptr) {
    return chosen;
  }
  if (caches != nullptr && *caches != 0) {
    return std::string(caches) + "/tape";
  }
  return home != nullptr ? std::string(home) + "/.cache/tape" : "";
}

}  // namespace

DiskCache::DiskCache() : folder_(default_folder()) {}

std::string DiskCache::path_of(const std::string& key) const {
  return fmt::format("{}/{:016x}.kernel", folder_, std::hash<std::string>()(key));
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  if (folder_.empty()) {
    return std::nullopt;
  }
  try {
    const SharedBytes file = read_file(path_of(key));
    const std::string_view entry = file.text().substr(std::min(kChecksumDigits, file.bytes.size()));
    const std::string heading = heading_of(key);
    if (entry.starts_with(heading) && file.text().starts_with(checksum_of(entry))) {
      return std::string(entry.substr(heading.size()));
    }
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::insert(const std::string& key, const std::string& value) const {
  if (folder_.empty()) {
    return;
  }
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const std::string entry = heading_of(key) + value;
  try {
    write_file(path_of(key), checksum_of(entry) + entry);
  } catch (const Error&) {
    return;
  }
}

}  // namespace tape
