#include "vm/tensors/packed_copies.h"

namespace tape {

std::shared_ptr<Memory> PackedCopies::copy_for(const WeightPacking& packing, Placement source,
                                               Device& device) {
  if (untracked_) {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  Copy& copy = copies_[packing.layout];
  std::shared_ptr<Memory> memory = copy.memory.lock();
  if (!memory) {
    memory = device.allocate(packing.bytes);
    copy = {memory};
  }
  if (copy.version != version_) {
    packing.pack({memory.get(), 0}, source);
    // Another engine may be the next to read it.
    device.synchronize();
    copy.version = version_;
  }
  return memory;
}

}  // namespace tape
