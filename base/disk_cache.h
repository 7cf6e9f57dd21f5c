// Compiled kernels on disk. An entry holds its whole key and a checksum, and is written atomically, so
// the folder may be shared, deleted, damaged or read-only: the worst outcome is compiling again.
#pragma once

#include <optional>
#include <string>

namespace tape {

class DiskCache {
 public:
  /// Uses $TAPE_CACHE_DIR, $XDG_CACHE_HOME/tape or ~/.cache/tape. An empty $TAPE_CACHE_DIR turns it off.
  DiskCache();
  explicit DiskCache(std::string folder) : folder_(std::move(folder)) {}

  std::optional<std::string> find(const std::string& key) const;
  void insert(const std::string& key, const std::string& value) const;

 private:
  std::string path_of(const std::string& key) const;

  std::string folder_;
};

}  // namespace tape
