#include "ops/portable/allocations.h"

namespace tape::portable {
namespace {

class BufferMemory final : public Memory {
 public:
  BufferMemory(std::shared_ptr<void> handle, std::uintptr_t address, Bytes size)
      : handle_(std::move(handle)), address_(address), size_(size) {}

  Bytes size() const override { return size_; }
  void* address() const override { return std::bit_cast<void*>(address_); }
  void* handle() const override { return handle_.get(); }

 private:
  std::shared_ptr<void> handle_;
  std::uintptr_t address_;
  Bytes size_;
};

}  // namespace

std::shared_ptr<Memory> Allocations::add(std::shared_ptr<void> handle, Bytes size) {
  void* buffer = handle.get();
  std::shared_ptr<void> listed(buffer, [this, owner = std::move(handle)](void* ending) {
    const std::lock_guard lock(mutex_);
    live_.erase(ending);
  });
  {
    const std::lock_guard lock(mutex_);
    live_[buffer] = {next_address_, size};
    next_address_ += aligned_size(size + 1);
  }
  return adopt(std::move(listed), size);
}

std::shared_ptr<Memory> Allocations::adopt(std::shared_ptr<void> handle, Bytes size) {
  std::unique_lock lock(mutex_);
  const auto found = live_.find(handle.get());
  if (found == live_.end() || size > found->second.size) {
    fail(ErrorCode::BadInput, "the tensor does not lie inside a buffer that Tape exported from this device");
  }
  const std::uintptr_t address = found->second.address;
  lock.unlock();
  return std::make_shared<BufferMemory>(std::move(handle), address, size);
}

Bytes Allocations::size_of(const Memory& memory) {
  const std::lock_guard lock(mutex_);
  return live_.at(memory.handle()).size;
}

}  // namespace tape::portable
