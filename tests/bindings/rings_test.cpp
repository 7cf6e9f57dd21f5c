#include <atomic>
#include <random>
#include <thread>

#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<std::int64_t>;

/// Gives each request back with its own number, and a sum over all so far.
constexpr const char* kNumbering = R"(
  count = state(0)
  total = state(0)
  export fn main(x: i64[2]) -> (echo: i64[2], number: i64, sum: i64) {
    total += x[0]
    echo, number, sum = x, count + 0, total + 0
    count += 1
  })";

constexpr const char* kEndless = R"(
  export fn main(x: f32) -> y {
    y = x
    while y > 0 { y += 1 }
  })";

class Rings : public DeviceTest {
 protected:
  Ring counting_ring(tape_ring_options options = {}) {
    engine().allocate("x", TAPE_F32, {1, 2});
    return engine().load(counting_tape()).start_ring("main", options);
  }

  static Floats reply_of(Ring& ring) {
    Floats reply(ring.info().reply_bytes / sizeof(float));
    EXPECT_TRUE(ring.receive(reply, 20s));
    return reply;
  }

  static Floats asked(Ring& ring, const Floats& request) {
    ring.send(request);
    return reply_of(ring);
  }
};

TEST_P(Rings, KeepStateAndFollowNewWeights) {
  Ring ring = counting_ring();
  EXPECT_EQ(asked(ring, {1, 1}), (Floats{4, 6}));
  ring.send(Floats{1, 0});
  engine().write("w", Floats{10, 20, 30, 40});
  EXPECT_EQ(reply_of(ring), (Floats{2, 3}));
  EXPECT_EQ(asked(ring, {1, 0}), (Floats{12, 22}));
  EXPECT_EQ(get("count"), Floats{3});

  engine().free("w");
  ring.send(Floats{1, 0});
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "'w'", [&] { reply_of(ring); }));
  engine().set("w", {2, 2}, Floats{5, 6, 7, 8});
  EXPECT_EQ(reply_of(ring), (Floats{8, 9}));
  ring.stop();
  EXPECT_EQ(get("count"), Floats{4});
  EXPECT_TRUE(throws(TAPE_BAD_HANDLE, "ring", [&] { ring.send(Floats{1, 0}); }));
}

TEST_P(Rings, QueueWhilePausedAndRefuseWhenFull) {
  Ring ring = counting_ring({.capacity = 2});
  Floats reply(2);
  ring.pause();
  EXPECT_TRUE(ring.send(Floats{1, 0}, 0us));
  EXPECT_TRUE(ring.send(Floats{0, 1}, 0us));
  EXPECT_FALSE(ring.send(Floats{9, 9}, 0us));
  EXPECT_FALSE(ring.send(Floats{9, 9}, 3ms));
  EXPECT_FALSE(ring.receive(reply, 3ms));
  EXPECT_EQ(get("count"), Floats{0});
  EXPECT_EQ(ring.info().paused, 1);
  ring.resume();
  EXPECT_EQ(reply_of(ring), (Floats{1, 2}));
  EXPECT_EQ(reply_of(ring), (Floats{4, 5}));

  const tape_ring_info& info = ring.info();
  EXPECT_EQ(std::tuple(info.sent, info.answered, info.received, info.refused, info.valid),
            std::tuple(2U, 2U, 2U, 2U, 1));
  EXPECT_GE(info.median_us, 6000 * 0.98);
  EXPECT_EQ(info.function->inputs[0]->shape[0], 1);
  EXPECT_STRNE(info.target, "");
  const bool compiled = GetParam() == "cuda";
  EXPECT_EQ(std::string(info.intermediate).find(".entry tape_ring") != std::string::npos, compiled);
  EXPECT_EQ(info.compile_ms > 0 && info.blocks == 1 && info.shared_bytes > 0, compiled);
}

TEST_P(Rings, ParkWhenIdleAndWakeOnASend) {
  Ring ring = counting_ring({.idle_ms = 1});
  for (const float count : {0.F, 1.F, 2.F}) {
    while (ring.info().parked == 0) {
      std::this_thread::sleep_for(1ms);
    }
    const std::uint64_t wakes = ring.info().wakes;
    ring.send(Floats{0, 0});
    EXPECT_EQ(ring.info().wakes, wakes + 1);
    EXPECT_EQ(reply_of(ring), (Floats{count, count}));
  }
}

TEST_P(Rings, ReportAFaultInPlaceOfItsReply) {
  Ring ring = engine()
                  .load(compiled(R"(
    table = param([10.0, 20.0, 30.0])
    total = state(0.0)
    export fn main(i: i64, bias: u8) -> y {
      total += table[i]
      y = total + bias
    })"))
                  .start_ring();
  for (const std::uint8_t index : {1, 7, 2}) {
    ring.send(std::array<std::uint8_t, 9>{index, 0, 0, 0, 0, 0, 0, 0, 5});
  }
  EXPECT_EQ(reply_of(ring), Floats{25});
  EXPECT_TRUE(throws(TAPE_FAULT, "index 7 is out of range for size 3", [&] { reply_of(ring); }));
  EXPECT_EQ(reply_of(ring), Floats{55});
}

TEST_P(Rings, RefuseMisuse) {
  Program program = engine().load(counting_tape());
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "give the ring its shape", [&] { program.start_ring(); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "capacity", [&] { counting_ring({.capacity = -1}); }));
  Ring ring = counting_ring();
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "has 8 bytes, not 12", [&] { ring.send(Floats{1, 2, 3}); }));
  EXPECT_TRUE(
      refused(tape_ring_pause(reinterpret_cast<tape_ring>(engine().handle())), TAPE_BAD_HANDLE, "ring"));
  Program large = engine().load(compiled("export fn main(a: f32[512, 512]) -> b {\n  b = a @ a\n}"));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "test.tl:2", [&] { large.start_ring(); }));
}

TEST_P(Rings, EndEvenInAnEndlessLoop) {
  Ring ring = engine().load(compiled(kEndless)).start_ring();
  Floats reply(1);
  EXPECT_EQ(asked(ring, {-1}), Floats{-1});
  ring.send(Floats{1});
  EXPECT_FALSE(ring.receive(reply, 20ms));
  ring.stop();

  Engine other(GetParam());
  Ring second = other.load(compiled(kEndless)).start_ring();
  second.send(Floats{1});
  std::thread waiter([&] { EXPECT_NE(tape_ring_receive(second.handle(), reply.data(), 4, -1), TAPE_OK); });
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(tape_engine_dispose(other.handle()), TAPE_OK);
  waiter.join();
}

TEST_P(Rings, LoseRepeatAndReorderNoneOfAMillion) {
  constexpr std::int64_t kRequests = 1000000;
  Ring ring = engine().load(compiled(kNumbering)).start_ring("main", {.capacity = 8});
  std::atomic<bool> done = false;
  std::thread sender([&] {
    for (std::int64_t number = 0; number < kRequests && !done;) {
      // Some sends refuse a full ring, and the others wait.
      number += ring.send(Numbers{number * 7, -number}, number % 17 == 0 ? 0us : 100000us) ? 1 : 0;
    }
  });
  std::thread meddler([&] {
    Engine other(GetParam());
    Program program = other.load(counting_tape());
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    for (float runs = 0; !done; ++runs) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 20000));
      // A new length frees memory, and at first compiles and loads a kernel.
      other.set("x", {1 + static_cast<std::int64_t>(runs) % 2, 2},
                Floats(2 + static_cast<std::size_t>(runs) % 2 * 2, 0));
      program.run();
      EXPECT_EQ(other.get<float>("y")[0], runs);
      ring.pause();
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));
      ring.resume();
      engine().get<std::int64_t>("count");
    }
  });
  std::int64_t right = 0;
  for (Numbers reply(4); right < kRequests && ring.receive(reply, 20s) &&
                         reply == Numbers{right * 7, -right, right, 7 * right * (right + 1) / 2};) {
    ++right;
  }
  done = true;
  sender.join();
  meddler.join();
  EXPECT_EQ(right, kRequests);
  EXPECT_GT(ring.info().refused, 1000U);
  EXPECT_GT(ring.info().wakes, 10U);
  EXPECT_EQ(engine().get<std::int64_t>("count"), Numbers{kRequests});
}

TAPE_ON_DEVICES(Rings, "cpu", "cuda");

class CudaRings : public Rings {};

TEST_P(CudaRings, TakeAUsersDeviceFunctionAsAStep) {
  const std::string kernel = R"(
    __device__ void FUNCTION(const float* x, float* y, long long count) {
      for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) y[i] = 100 * x[i];
    }
    extern "C" __global__ void scale(const float* x, float* y, long long count) { FUNCTION(x, y, count); })";
  Program program = engine().load(compiled(R"(
    fn twice(x) { return 2 * x }
    export fn main(x: f32[3]) -> y { y = external("scale", twice, x + 1) + 1 })"));
  Module plain = engine().load_module("plain.cu", "#define FUNCTION inner\n" + kernel);
  plain.register_kernel("scale", "scale");
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "scale_device", [&] { program.start_ring(); }));
  Module both = engine().load_module("both.cu", "#define FUNCTION scale_device\n" + kernel);
  both.register_kernel("scale", "scale");
  Ring ring = program.start_ring();
  EXPECT_EQ(asked(ring, {1, 2, 3}), (Floats{201, 301, 401}));
}

TAPE_ON_DEVICES(CudaRings, "cuda");

}  // namespace
}  // namespace tape::test
