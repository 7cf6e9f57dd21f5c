#include "bindings/c/descriptions.h"
#include "bindings/c/host.h"

using namespace tape;
using namespace tape::api;

namespace {

/// Sending and receiving do not wait for the engine's turn, so a ring's handle leads straight to it.
struct RingHandle {
  std::shared_ptr<Ring> ring;
  std::shared_ptr<Host> host;
  std::string function;
  ProcessMark process = {};
};

std::shared_ptr<RingHandle> ring_of(tape_ring ring) {
  std::shared_ptr<RingHandle> held = Handles<RingHandle>::all().find(ring, "ring");
  if (held->process.was_forked()) {
    fail(ErrorCode::Device, "this ring was started before fork(), and runs only in the parent");
  }
  return held;
}

Patience patience_of(std::int64_t timeout_us) {
  return timeout_us < 0 ? std::nullopt : Patience(std::chrono::microseconds(timeout_us));
}

template <typename Work>
tape_status in_rings_turn(const char* call, tape_ring ring, const Work& work) {
  return guarded([&] {
    const std::shared_ptr<RingHandle> held = ring_of(ring);
    const std::unique_lock lock = held->host->take_turn();
    if (!held->host->rings.contains(ring)) {
      throw BadHandle("ring");
    }
    held->host->trace(call);
    work(*held);
  });
}

/// An input whose shape is static need not exist yet.
SymbolValues ring_symbols(Engine& engine, const Program& program, FunctionId function) {
  const Tape& tape = program.tape();
  std::vector<Shape> shapes;
  for (const BufferId id : tape.functions[function].inputs) {
    const Buffer& input = tape.buffers[id];
    const DeviceTensor* given = engine.store().find(input.name);
    if (given == nullptr && !is_static(input.shape)) {
      fail(ErrorCode::BadInput, "the input '{}' is {}, so a tensor of that name must give the ring its shape",
           input.name, to_string(input.type, input.shape));
    }
    shapes.push_back(is_static(input.shape) ? evaluate(input.shape) : given->shape);
  }
  return bind_symbols(tape, tape.functions[function], shapes, engine.rank_place());
}

/// Rings run side by side, so two that wrote one tensor would race.
void check_writes_alone(const Ring& ring, const Host& host) {
  const std::vector<std::string> own = ring.written_state();
  for (const auto& entry : host.rings) {
    if (const auto shared = std::ranges::find_first_of(own, entry.second->written_state());
        shared != own.end()) {
      fail(ErrorCode::BadInput,
           "another ring of this engine writes '{}'; stop it, or start this one on a fork", *shared);
    }
  }
}

}  // namespace

void Host::stop_ring(const void* ring) {
  rings.at(ring)->stop();
  rings.erase(ring);
  Handles<RingHandle>::all().erase(ring);
}

tape_status tape_ring_start(tape_program program, const char* function, const tape_ring_options* options,
                            tape_ring* ring) {
  clear(ring);
  return on_child(
      __func__, program, &Host::programs, "program", [&](Host& host, const std::shared_ptr<Program>& loaded) {
        required(ring, "ring");
        const tape_ring_options given = options_from(options);
        if (given.idle_ms < 0) {
          fail(ErrorCode::BadInput, "idle_ms must not be negative, and is {}", given.idle_ms);
        }
        RingOptions chosen;
        chosen.capacity = given.capacity == 0 ? chosen.capacity : given.capacity;
        chosen.idle = given.idle_ms == 0 ? chosen.idle : std::chrono::milliseconds(given.idle_ms);
        const FunctionId id = loaded->tape().function_named(function == nullptr ? "" : function);
        const auto started = std::make_shared<Ring>(*host.engine, host.turn, *loaded, id,
                                                    ring_symbols(*host.engine, *loaded, id), chosen);
        check_writes_alone(*started, host);
        *ring = Handles<RingHandle>::all().add<tape_ring>(std::make_shared<RingHandle>(
            RingHandle{started, host.shared_from_this(), loaded->tape().functions[id].name}));
        host.rings.emplace(*ring, started);
      });
}

tape_status tape_ring_send(tape_ring ring, const void* request, size_t bytes, int64_t timeout_us) {
  bool sent = true;
  const tape_status status =
      guarded([&] { sent = ring_of(ring)->ring->send(bytes_at(request, bytes), patience_of(timeout_us)); });
  return sent ? status : failed(TAPE_TIMED_OUT, "the ring is full");
}

tape_status tape_ring_receive(tape_ring ring, void* reply, size_t bytes, int64_t timeout_us) {
  bool received = true;
  const tape_status status = guarded([&] {
    received = ring_of(ring)->ring->receive(items_of(static_cast<std::byte*>(reply), bytes, "reply"),
                                            patience_of(timeout_us));
  });
  return received ? status : failed(TAPE_TIMED_OUT, "no reply came in time");
}

tape_status tape_ring_pause(tape_ring ring) {
  return in_rings_turn(__func__, ring, [](RingHandle& held) { held.ring->pause(); });
}

tape_status tape_ring_resume(tape_ring ring) {
  return in_rings_turn(__func__, ring, [](RingHandle& held) { held.ring->resume(); });
}

tape_status tape_ring_stop(tape_ring ring) {
  // Another thread may hold the turn while it waits for a request that never ends.
  guarded([&] { ring_of(ring)->ring->abandon(); });
  return in_rings_turn(__func__, ring, [&](RingHandle& held) { held.host->stop_ring(ring); });
}

tape_status tape_ring_describe(tape_ring ring, const tape_ring_info** info) {
  clear(info);
  return guarded([&] {
    const std::shared_ptr<RingHandle> held = ring_of(ring);
    const Ring& own = *held->ring;
    Descriptions& descriptions = Descriptions::fresh();
    const auto tensors = [&](const std::vector<Buffer>& buffers) {
      std::vector<const tape_tensor_info*> all;
      std::ranges::for_each(buffers, [&](const Buffer& each) {
        all.push_back(descriptions.tensor(each.name, each.type, each.shape));
      });
      return descriptions.keep(all)->data();
    };
    const ResidentInfo& code = own.info();
    const Ring::Counters counters = own.counters();
    *required(info, "info") = descriptions.keep(
        tape_ring_info{descriptions.keep(tape_function_info{descriptions.text(held->function),
                                                            tensors(own.inputs()), own.inputs().size(),
                                                            tensors(own.outputs()), own.outputs().size()}),
                       own.request_bytes(),
                       own.reply_bytes(),
                       own.capacity(),
                       counters.valid ? 1 : 0,
                       counters.paused ? 1 : 0,
                       counters.parked ? 1 : 0,
                       counters.sent,
                       counters.answered,
                       counters.received,
                       counters.refused,
                       counters.wakes,
                       own.latencies().quantile(0.5),
                       own.latencies().quantile(0.99),
                       descriptions.text(code.entry),
                       descriptions.text(code.code.target),
                       descriptions.text(code.code.intermediate),
                       code.code.compiled_at_unix_ms,
                       code.code.compile_ms,
                       code.groups,
                       code.shared_bytes});
  });
}
