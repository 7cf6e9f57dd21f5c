#include "vm/engine.h"

#include <condition_variable>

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
  if (!may_have_faulted_ && !*cancelled_) {
    device_->synchronize();
    return;
  }
  FaultRecord fault;
  device_->download(std::as_writable_bytes(std::span(&fault, 1)), fault_record());
  may_have_faulted_ = false;
  if (fault.site != 0) {
    clear_fault();
  }
  if (cancelled_->exchange(false) || fault.site == kCancelledSite) {
    fail(ErrorCode::Cancelled, "the run was cancelled, or reached its time limit");
  }
  if (fault.site != 0) {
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

Deadline::Deadline(Engine& engine, double seconds) {
  if (seconds > 0) {
    watcher_ = std::jthread([flag = engine.cancel_flag(), seconds](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(
          lock, stop, std::chrono::duration<double>(std::min(seconds, 1e9)), [] { return false; });
      if (!stop.stop_requested()) {
        *flag = true;
      }
    });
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
