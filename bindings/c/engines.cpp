#include "bindings/c/descriptions.h"
#include "bindings/c/host.h"
#include "ops/collectives/mpi.h"
#include "ops/selection/devices.h"

using namespace tape;
using namespace tape::api;

namespace {

tape_engine publish(std::unique_ptr<Engine> engine, std::shared_ptr<DeviceMonitor> monitor,
                    double time_limit_seconds) {
  const auto host = std::make_shared<Host>();
  const std::lock_guard lock(*host->turn);
  host->cancelled = engine->cancel_flag();
  host->is_cpu = engine->device().info().id == "cpu";
  host->engine = std::move(engine);
  host->monitor = std::move(monitor);
  host->time_limit_seconds = time_limit_seconds;
  return host->handle = Handles<Host>::all().add<tape_engine>(host);
}

/// Weights are shared, and the state that runs change is copied.
void inherit(Engine& child, Engine& parent, const Buffer& buffer, const std::string& name) {
  const DeviceTensor* tensor = parent.store().find(name);
  if (tensor != nullptr && buffer.storage == BufferClass::State && !buffer.parameter) {
    child.store().insert(name, {tensor->type, tensor->shape, child.device().allocate(tensor->bytes())});
    child.device().copy(child.store().get(name).at(), tensor->at(), tensor->bytes());
  } else if (tensor != nullptr && child.store().find(name) == nullptr) {
    child.store().insert(name, *tensor);
  }
}

}  // namespace

const char* tape_version() { return TAPE_VERSION; }

const char* tape_last_error() { return last_message.data(); }

tape_status tape_device_list(const tape_device_info* const** devices, size_t* count) {
  clear(devices, count);
  return guarded([&] {
    required(count, "count");
    Descriptions& descriptions = Descriptions::fresh();
    std::vector<const tape_device_info*> all;
    for (const DeviceInfo& device : list_devices()) {
      all.push_back(descriptions.device(device));
    }
    *required(devices, "devices") = descriptions.keep(all)->data();
    *count = all.size();
  });
}

tape_status tape_engine_create(const char* device, const tape_engine_options* options, tape_engine* engine) {
  clear(engine);
  return guarded([&] {
    required(engine, "engine");
    const tape_engine_options chosen = options_from(options);
    if (chosen.threads < 0 || chosen.threads > 4096 || chosen.memory_limit < 0) {
      fail(ErrorCode::BadInput,
           "threads ({}) must be from 0 to 4096, and the memory limit ({}) must not be negative",
           chosen.threads, chosen.memory_limit);
    }
    const auto monitor = std::make_shared<DeviceMonitor>();
    monitor->memory_limit = chosen.memory_limit;
    if (chosen.trace != nullptr) {
      monitor->trace = [chosen](const std::string& line) {
        call_back(chosen.trace, chosen.trace_context, line.c_str());
      };
    }
    std::unique_ptr<Device> opened = open_device(
        required(device, "device"), {chosen.threads, chosen.tf32 != 0, chosen.disable_graphs == 0});
    *engine = publish(std::make_unique<Engine>(monitored(std::move(opened), monitor), chosen.seed), monitor,
                      static_cast<double>(chosen.time_limit_ms) / 1000);
  });
}

tape_status tape_engine_fork(tape_engine engine, tape_engine* fork) {
  clear(fork);
  return on_engine(__func__, engine, [&](Host& host) {
    required(fork, "fork");
    host.engine->synchronize();
    auto child = std::make_unique<Engine>(host.engine->device().sibling(), host.engine->seed());
    for (const auto& entry : host.programs) {
      const LoadedTape& loaded = *entry.second->loaded();
      for (BufferId id = 0; id < loaded.tape.buffers.size(); ++id) {
        if (const Buffer& buffer = loaded.tape.buffers[id]; buffer.persists() && !buffer.name.empty()) {
          inherit(*child, *host.engine, buffer, loaded.claims.name_of(id));
        }
      }
    }
    child->names().inherit(host.engine->names());
    child->set_printer(host.engine->printer());
    child->synchronize();
    *fork = publish(std::move(child), host.monitor, host.time_limit_seconds);
  });
}

tape_status tape_engine_dispose(tape_engine engine) {
  return beside_rings(__func__, engine, [&](Host& host) {
    while (!host.rings.empty()) {
      host.stop_ring(host.rings.begin()->first);
    }
    // A loop on the device might otherwise never end.
    host.engine->cancel();
    host.engine->drain();
    const auto destroy_all = [&](auto& children) {
      while (!children.empty()) {
        host.destroy(children, children.begin()->first);
      }
    };
    if (host.scheduler != nullptr) {
      host.destroy_scheduler();
    }
    destroy_all(host.executables);
    destroy_all(host.programs);
    destroy_all(host.modules);
    host.pinned.clear();
    host.engine.reset();
    Handles<Host>::all().erase(engine);
  });
}

tape_status tape_engine_describe(tape_engine engine, const tape_engine_info** info) {
  clear(info);
  return on_engine(__func__, engine, [&](Host& host) {
    Descriptions& descriptions = Descriptions::fresh();
    const Device& device = host.engine->device();
    *required(info, "info") = descriptions.keep(
        tape_engine_info{descriptions.device(device.info()), host.monitor->memory_in_use, device.stream(),
                         reinterpret_cast<volatile std::uint8_t*>(host.cancelled.get())});
  });
}

tape_status tape_engine_set_stream(tape_engine engine, void* stream) {
  return on_engine(__func__, engine, [&](Host& host) { host.engine->device().use_stream(stream); });
}

tape_status tape_engine_synchronize(tape_engine engine) {
  return on_engine(__func__, engine, [&](Host& host) {
    const Deadline deadline(*host.engine, host.time_limit_seconds);
    host.engine->synchronize();
  });
}

tape_status tape_engine_cancel(tape_engine engine) {
  return guarded([&] {
    const std::shared_ptr<Host> host = Handles<Host>::all().find(engine, "engine");
    if (host->handle != engine) {
      throw BadHandle("engine");
    }
    *host->cancelled = true;
  });
}

tape_status tape_engine_set_printer(tape_engine engine, tape_reporter printer, void* context) {
  return on_engine(__func__, engine,
                   [&](Host& host) { host.engine->set_printer(printer_from(printer, context)); });
}

tape_status tape_engine_set_ranks(tape_engine engine, const tape_ranks* ranks) {
  return on_engine(__func__, engine, [&](Host& host) {
    const tape_ranks given = options_from(ranks);
    std::shared_ptr<Communicator> communicator = std::make_shared<Communicator>();
    if (given.mpi_comm != nullptr) {
      communicator = mpi_communicator(given.mpi_comm, given.nccl_comm);
    } else if (given.nccl_comm != nullptr) {
      if (given.rank < 0 || given.rank >= given.ranks || given.ranks > kMostRanks) {
        fail(ErrorCode::BadInput, "there is no rank {} among {}", given.rank, given.ranks);
      }
      communicator = std::make_shared<Communicator>(given.rank, given.ranks, given.nccl_comm);
    }
    host.engine->set_communicator(communicator->ranks() > 1 || given.force != 0 ? communicator : nullptr);
  });
}

tape_status tape_engine_set_share(tape_engine engine, int64_t first, int64_t count, int64_t total) {
  return on_engine(__func__, engine, [&](Host& host) {
    host.engine->set_share(total == 0 ? std::nullopt : std::optional(Share{first, count, total}));
  });
}

tape_status tape_pinned_allocate(tape_engine engine, size_t bytes, void** memory) {
  clear(memory);
  return on_engine(__func__, engine, [&](Host& host) {
    required(memory, "memory");
    const std::shared_ptr<void> block = host.engine->device().allocate_pinned(
        static_cast<Bytes>(std::clamp<size_t>(bytes, 1, size_t{1} << 60U)));
    const auto* start = static_cast<const std::byte*>(block.get());
    host.pinned[start] = {block, {start, bytes}};
    *memory = block.get();
  });
}

tape_status tape_pinned_free(tape_engine engine, void* memory) {
  return on_engine(__func__, engine, [&](Host& host) {
    host.engine->drain();
    if (host.pinned.erase(static_cast<const std::byte*>(memory)) == 0) {
      fail(ErrorCode::BadInput, "this is not pinned memory of this engine");
    }
  });
}
