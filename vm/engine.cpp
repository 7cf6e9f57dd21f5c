#include "vm/engine.h"

namespace tape {

Engine::Engine(std::unique_ptr<Device> device, std::uint64_t seed)
    : device_(std::move(device)),
      store_(*device_),
      seed_(seed),
      fault_(device_->allocate(sizeof(FaultRecord))) {
  const std::shared_ptr<void> pinned = device_->allocate_pinned(sizeof(std::atomic<bool>));
  cancelled_ = {pinned, new (pinned.get()) std::atomic<bool>(false)};
  clear_fault();
}

void Engine::clear_fault() {
  const FaultRecord none;
  device_->upload(fault_record(), std::as_bytes(std::span(&none, 1)));
}

void Engine::synchronize() {
  if (!may_have_faulted_) {
    device_->synchronize();
    return;
  }
  FaultRecord fault;
  device_->download(std::as_writable_bytes(std::span(&fault, 1)), fault_record());
  may_have_faulted_ = false;
  if (fault.site != 0) {
    clear_fault();
    if (fault.site == kCancelledSite) {
      cancel();
      throw_if_cancelled();
    }
    const Location& site = sites_.at(fault.site - 1);
    throw Error(ErrorCode::Fault,
                fmt::format("{}{}{}: index {} is out of range for size {}", to_string(site),
                            site.file.empty() ? "" : ": ", site.op.empty() ? "check" : site.op, fault.index,
                            fault.limit),
                site);
  }
}

void Engine::drain() {
  try {
    device_->synchronize();
  } catch (const Error&) {
    return;
  }
}

void Engine::register_kernel(const std::string& name, RegisteredKernel kernel) {
  kernels_.insert_or_assign(name, std::move(kernel));
  ++kernels_version_;
}

void Engine::unregister_kernel(const UserKernel& kernel) {
  kernels_version_ +=
      std::erase_if(kernels_, [&](const auto& entry) { return entry.second.kernel.get() == &kernel; });
}

const RegisteredKernel* Engine::registered_kernel(const std::string& name) const {
  return name.empty() || !kernels_.contains(name) ? nullptr : &kernels_.at(name);
}

void Engine::throw_if_cancelled() {
  if (cancelled_->exchange(false)) {
    fail(ErrorCode::Cancelled, "the run was cancelled");
  }
}

std::uint64_t Engine::fault_site(const Location& location) {
  const auto [entry, added] = site_numbers_.try_emplace(location, sites_.size());
  if (added) {
    sites_.push_back(location);
  }
  return entry->second;
}

const std::shared_ptr<Memory>& Engine::arena(Bytes at_least) {
  if (!arena_ || arena_->size() < at_least) {
    // The old one goes first, since there may not be room for both.
    device_->synchronize();
    arena_.reset();
    ++arena_version_;
    arena_ = device_->allocate(at_least);
  }
  return arena_;
}

}  // namespace tape
