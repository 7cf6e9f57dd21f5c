#include "verify/round_trips.h"

#include "verify/ring_check.h"

namespace tape {
namespace {

constexpr double kTripsMicroseconds = 5e5;
constexpr std::size_t kLeastTrips = 20;

/// The first fifth warms up.
RoundTrips::Times times_of(const std::function<void()>& trip) {
  std::vector<double> times;
  double total = 0;
  while (total < kTripsMicroseconds || times.size() < kLeastTrips) {
    total += times.emplace_back(microseconds_of(trip));
  }
  times.erase(times.begin(), times.begin() + std::ssize(times) / 5);
  std::ranges::sort(times);
  return {times[times.size() / 2], times[times.size() * 99 / 100]};
}

RoundTrips::Times plain_times(Engine& engine, Plan& plan, const Function& function, const Tape& tape) {
  struct Transfer {
    Placement place;
    std::shared_ptr<void> memory;
    std::span<std::byte> bytes;
  };
  Device& device = engine.device();
  const auto transfers = [&](const std::vector<BufferId>& ids) {
    std::vector<Transfer> all;
    for (const BufferId id : ids) {
      const DeviceTensor& tensor = engine.store().get(tape.buffers[id].name);
      const std::shared_ptr<void> memory = device.allocate_pinned(tensor.bytes() + 1);
      all.push_back({tensor.at(),
                     memory,
                     {static_cast<std::byte*>(memory.get()), static_cast<std::size_t>(tensor.bytes())}});
      device.download(all.back().bytes, tensor.at());
    }
    return all;
  };
  const std::vector<Transfer> inputs = transfers(function.inputs);
  const std::vector<Transfer> outputs = transfers(function.outputs);
  return times_of([&] {
    std::ranges::for_each(inputs, [&](const Transfer& each) { device.upload(each.place, each.bytes); });
    plan.launch();
    std::ranges::for_each(outputs,
                          [&](const Transfer& each) { device.start_download(each.bytes, each.place); });
    engine.synchronize();
  });
}

}  // namespace

RoundTrips time_round_trips(Engine& engine, Program& program, FunctionId function) {
  RoundTrips trips;
  const std::shared_ptr<Plan> plan = program.prepare(function);
  {
    Ring ring(engine, std::make_shared<std::mutex>(), program, function, plan->symbols(), {});
    const std::vector<std::byte> request = packed_tensors(engine, ring.inputs());
    std::vector<std::byte> reply(ring.reply_bytes());
    const auto receive = [&] {
      while (!ring.receive(reply, std::chrono::milliseconds(100))) {
        // This throws once the time limit has passed.
        engine.synchronize();
      }
    };
    trips.resident = ring.info();
    trips.ring = times_of([&] {
      ring.send(request, std::nullopt);
      receive();
    });
    const auto count = static_cast<std::int64_t>(kTripsMicroseconds / trips.ring.median_us) + ring.capacity();
    trips.requests_per_second = 1e6 * static_cast<double>(count) / microseconds_of([&] {
                                  for (std::int64_t turn = 0; turn < count + ring.capacity(); ++turn) {
                                    if (turn >= ring.capacity()) {
                                      receive();
                                    }
                                    if (turn < count) {
                                      ring.send(request, std::nullopt);
                                    }
                                  }
                                });
  }
  trips.plain = plain_times(engine, *plan, program.tape().functions[function], program.tape());
  return trips;
}

}  // namespace tape
