// The packed copies of one tensor (see ops/weight_packing.h). All engines that share the tensor share this.
#pragma once

#include <mutex>

#include "ops/weight_packing.h"

namespace tape {

class PackedCopies {
 public:
  /// The tensor's contents change, once.
  void note_write() {
    if (!untracked_) {
      ++version_;
    }
  }
  /// From now on they may change at any time: a run writes them, or the host holds their address.
  void stop_tracking() {
    if (!untracked_.exchange(true)) {
      ++version_;
    }
  }
  bool is_tracked() const { return !untracked_; }
  /// Changes when copies that were given out are no longer right.
  std::uint64_t version() const { return version_; }

  /// A copy of the present contents, which lie at `source`. It is freed with its last holder. Null if the
  /// tensor is not tracked.
  std::shared_ptr<Memory> copy_for(const WeightPacking& packing, Placement source, Device& device);

 private:
  struct Copy {
    std::weak_ptr<Memory> memory;
    std::uint64_t version = 0;
  };

  std::atomic<std::uint64_t> version_ = 1;
  std::atomic<bool> untracked_ = false;
  std::mutex mutex_;
  /// By layout.
  std::map<std::string, Copy> copies_;
};

}  // namespace tape
