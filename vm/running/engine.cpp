#include "vm/running/engine.h"

#include "ops/fault.h"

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
  if (cancelled_->exchange(false)) {
    fault.site = kCancelledSite;
  }
  if (fault.site != 0) {
    ++failed_runs_;
    throw error_of(fault, sites_);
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
  ++plans_version_;
}

void Engine::unregister_kernel(const UserKernel& kernel) {
  plans_version_ +=
      std::erase_if(kernels_, [&](const auto& entry) { return entry.second.kernel.get() == &kernel; });
}

const RegisteredKernel* Engine::registered_kernel(const std::string& name) const {
  return name.empty() || !kernels_.contains(name) ? nullptr : &kernels_.at(name);
}

void Engine::set_communicator(std::shared_ptr<Communicator> communicator) {
  device_->synchronize();
  device_runs_collectives_ = device_->use_communicator(communicator);
  communicator_ = std::move(communicator);
  share_.reset();
  ++plans_version_;
}

void Engine::set_share(std::optional<Share> share) {
  if (share && (share->first < 0 || share->count < 0 || share->all > kMostGlobalSamples ||
                share->count > share->all || share->first > share->all - share->count)) {
    fail(ErrorCode::BadInput, "{} samples from {} on do not lie in a global batch of {}", share->count,
         share->first, share->all);
  }
  share_ = share;
}

RankPlace Engine::rank_place() const {
  return {communicator_ ? communicator_->rank() : 0, communicator_ ? communicator_->ranks() : 1, share_};
}

Deadline::Deadline(Engine& engine, double seconds) {
  if (seconds > 0) {
    watcher_ = std::thread([flag = engine.cancel_flag(), ended = ended_.emplace().get_future(), seconds] {
      if (ended.wait_for(std::chrono::duration<double>(std::min(seconds, 1e9))) ==
          std::future_status::timeout) {
        *flag = true;
      }
    });
  }
}

Deadline::~Deadline() {
  if (ended_) {
    ended_->set_value();
    watcher_.join();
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
