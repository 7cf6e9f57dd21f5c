// What stands behind an engine's handle and the handles that belong to it.
#pragma once

#include "base/process.h"
#include "bindings/c/boundary.h"
#include "ops/monitored_device.h"
#include "vm/rings/ring.h"

namespace tape::api {

struct HostExecutable {
  std::shared_ptr<Program> program;
  std::shared_ptr<Plan> plan;
  std::uint64_t launches = 0;
};

struct HostModule {
  std::shared_ptr<Module> module;
  std::map<std::string, std::shared_ptr<UserKernel>> kernels = {};
};

struct Host : std::enable_shared_from_this<Host> {
  /// Guards all that follows, but for `cancelled`, `handle`, `process` and `is_cpu`, which do not change.
  std::shared_ptr<std::mutex> turn = std::make_shared<std::mutex>();
  /// Null once it is disposed.
  std::unique_ptr<Engine> engine;
  std::shared_ptr<DeviceMonitor> monitor;
  std::shared_ptr<std::atomic<bool>> cancelled;
  tape_engine handle = nullptr;
  ProcessMark process;
  bool is_cpu = false;
  double time_limit_seconds = 0;
  std::map<const void*, std::shared_ptr<Program>> programs;
  std::map<const void*, HostExecutable> executables;
  std::map<const void*, HostModule> modules;
  std::map<const void*, std::shared_ptr<Ring>> rings;
  tape_scheduler scheduler = nullptr;
  /// By address.
  std::map<const std::byte*, SharedBytes> pinned;

  template <typename Handle, typename Child>
  Handle adopt(std::map<const void*, Child>& children, Child child) {
    const auto added = Handles<Host>::all().add<Handle>(shared_from_this());
    children.emplace(added, std::move(child));
    return added;
  }

  template <typename Child>
  void destroy(std::map<const void*, Child>& children, const void* child) {
    Handles<Host>::all().erase(child);
    children.erase(child);
  }

  /// Waits for the engine's turn. A forked child has neither a driver's threads nor a ring's, nor one that
  /// held the turn, so there it throws where it would wait for ever.
  std::unique_lock<std::mutex> take_turn() const {
    if (is_in_callback) {
      fail(ErrorCode::BadInput,
           "a callback cannot use an engine, since the call that it serves has the turn");
    }
    if (!process.was_forked()) {
      return std::unique_lock(*turn);
    }
    std::unique_lock lock(*turn, std::try_to_lock);
    if (!lock || !is_cpu || !rings.empty()) {
      fail(ErrorCode::Device,
           "this engine was made before fork(), and {}; make the child's engine in the child, or start it "
           "with spawn",
           is_cpu ? "another thread was using it" : "a GPU's driver does not survive that");
    }
    return lock;
  }

  void stop_ring(const void* ring);
  void destroy_scheduler();

  /// A ring's requests take turns with the engine's calls.
  void settle_rings() {
    std::ranges::for_each(rings, [](const auto& entry) { entry.second->settle(); });
  }

  void trace(const char* call) const {
    if (monitor->trace) {
      monitor->trace(call);
    }
  }
};

/// Runs work(host) in the engine's turn, while its rings may still be running.
template <typename Work>
tape_status beside_rings(const char* call, tape_engine engine, Work&& work) {
  return guarded([&] {
    const std::shared_ptr<Host> host = Handles<Host>::all().find(engine, "engine");
    const std::unique_lock lock = host->take_turn();
    if (!host->engine || host->handle != engine) {
      throw BadHandle("engine");
    }
    host->trace(call);
    work(*host);
  });
}

template <typename Work>
tape_status on_engine(const char* call, tape_engine engine, Work&& work) {
  return beside_rings(call, engine, [&](Host& host) {
    host.settle_rings();
    work(host);
  });
}

/// Runs work(host, child) in the turn of the engine that `handle` belongs to.
template <typename Child, typename Work>
tape_status on_child(const char* call, const void* handle, std::map<const void*, Child> Host::*children,
                     const char* kind, Work&& work) {
  return guarded([&] {
    const std::shared_ptr<Host> host = Handles<Host>::all().find(handle, kind);
    const std::unique_lock lock = host->take_turn();
    const auto found = ((*host).*children).find(handle);
    if (found == ((*host).*children).end()) {
      throw BadHandle(kind);
    }
    host->trace(call);
    host->settle_rings();
    work(*host, found->second);
  });
}

}  // namespace tape::api
