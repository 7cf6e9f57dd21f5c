#include "ops/monitored_device.h"
#include "tests/support/allocation_counter.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

NamedTensors mlp_batch(std::int64_t size, std::uint64_t seed = 0) {
  return {{"images", uniform_tensor(DType::U8, {size, 28, 28}, 0, 256, seed)},
          {"labels", uniform_tensor(DType::U8, {size}, 0, 10, seed + 1)}};
}

class Replay : public BackEndTest {};

TEST_P(Replay, OnlyLaunches) {
  std::vector<std::string> calls;
  Engine traced(
      with_tracing(open_back_end(GetParam()), [&](const std::string& call) { calls.push_back(call); }));
  Program program(traced, compile_source(std::string(mlp_source())));
  program.write_inputs(0, mlp_batch(128));
  const std::shared_ptr<Plan> plan = program.prepare(0);
  calls.clear();
  plan->launch();
  plan->launch();
  ASSERT_EQ(calls.size(), 2U) << join(calls);
  EXPECT_TRUE(calls[1].starts_with("launch block"));
}

TEST_P(Replay, TakesNothingFromTheHeap) {
  Program program(engine(), compile_source(std::string(mlp_source())));
  for (const std::int64_t batch : {1, 300}) {
    program.run(0, mlp_batch(batch));
    const std::shared_ptr<Plan> plan = program.prepare(0);
    const std::optional<std::int64_t> before = heap_allocations();
    if (!before) {
      GTEST_SKIP();
    }
    ASSERT_GT(*before, 0);
    for (int step = 0; step < 3; ++step) {
      plan->launch();
    }
    EXPECT_EQ(heap_allocations(), before) << "batch " << batch;
    engine().synchronize();
  }
}

TEST_P(Replay, SeesNewInputsInTheSameOrAnotherBuffer) {
  Program program(engine(), compile_source("export fn f(x: f32[1]) -> y { y = 2 * x }"));
  EXPECT_EQ(text_of(program.run(0, {{"x", floats({1}, {1})}}).at("y")), "[2]");
  const std::shared_ptr<Plan> plan = program.prepare(0);
  const DeviceTensor old = engine().store().get("x");
  engine().store().erase("x");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"no tensor named 'x'"}, [&] { plan->launch(); }));
  engine().store().write("x", floats({1}, {5}));
  plan->launch();
  EXPECT_EQ(text_of(program.read_outputs(0).at("y")), "[10]");
  engine().store().write("x", floats({2}, {5, 6}));
  EXPECT_TRUE(
      fails_with(ErrorCode::BadInput, {"'x' is f32[2], but f32[1] is needed"}, [&] { plan->launch(); }));
}

TEST_P(Replay, PreparingDoesNotChangeState) {
  Program program(engine(), compile_source("s = state(0)\nexport fn f() -> y { s += 1; y = s }"));
  program.prepare(0);
  EXPECT_EQ(text_of(engine().store().read("s")), "[0]");
  EXPECT_EQ(text_of(program.run(0, {}).at("y")), "[1]");
}

TEST_P(Replay, EachShapeGetsItsOwnPlan) {
  Program program(engine(),
                  compile_source("dim n <= 3\nexport fn f(x: f32[3], like: u8[n]) -> y { y = sum(x[:n]) }"));
  for (const auto& [length, total] :
       {std::pair(2, "[3]"), std::pair(3, "[7]"), std::pair(0, "[0]"), std::pair(2, "[3]")}) {
    EXPECT_EQ(
        text_of(program.run(0, {{"x", floats({3}, {1, 2, 4})}, {"like", HostTensor(DType::U8, {length})}})
                    .at("y")),
        total);
  }
  EXPECT_EQ(program.prepare(0), program.prepare(0));
}

TEST_P(Replay, APlanOutlastsAnotherThatSharedItsArena) {
  const auto product = [](int depth) {
    return compile_source(
        fmt::format("export fn f(x{0}: f32[8, {0}]) -> y{0} {{ y{0} = exp(x{0}) @ x{0}.T }}", depth));
  };
  Program first(engine(), product(4096));
  const HostTensor before =
      first.run(0, {{"x4096", uniform_tensor(DType::F32, {8, 4096}, -1, 1, 1)}}).at("y4096");
  const std::shared_ptr<Plan> plan = first.prepare(0);
  Program(engine(), product(900000)).run(0, {{"x900000", HostTensor(DType::F32, {8, 900000})}});
  engine().store().write("y4096", HostTensor(DType::F32, {8, 8}));
  plan->launch();
  EXPECT_TRUE(same_bits(first.read_outputs(0).at("y4096"), before));
}

TEST_P(Replay, DrawsMoveOnAndFollowTheSeed) {
  const Tape tape = compile_source("export fn f() -> y { y = rand(5) }");
  Program program(engine(), tape);
  const HostTensor first = program.run(0, {}).at("y");
  EXPECT_FALSE(same_bits(first, program.run(0, {}).at("y")));
  engine().store().write("random.seed", HostTensor::of(DType::U64, {}, {9}));
  engine().store().write("random.counter", HostTensor(DType::U64, {}));
  const HostTensor reseeded = program.run(0, {}).at("y");
  EXPECT_FALSE(same_bits(first, reseeded));
  EXPECT_TRUE(same_bits(reseeded, Program(*another_engine({.graphs = false}, 9), tape).run(0, {}).at("y")));
}

TEST_P(Replay, TrainingGivesTheSameBitsWhateverTheThreadsOrGraphs) {
  const Tape tape = compile_source(std::string(mlp_source()));
  const auto trained = [&](const DeviceOptions& options) {
    const std::unique_ptr<Engine> fresh = another_engine(options);
    Program program(*fresh, tape);
    for (std::uint64_t step = 0; step < 5; ++step) {
      program.run(0, mlp_batch(100, step));
    }
    return program.read_persistent();
  };
  const NamedTensors first = trained({.threads = 1});
  for (const DeviceOptions& options : {DeviceOptions{.threads = 3}, DeviceOptions{.graphs = false}}) {
    for (const auto& [name, tensor] : trained(options)) {
      EXPECT_TRUE(same_bits(tensor, first.at(name))) << name;
    }
  }
}

TEST_P(Replay, ABadLabelNamesTheOpAndChangesNoState) {
  Program program(engine(), compile_source(std::string(mlp_source())));
  const NamedTensors before = program.read_persistent();
  NamedTensors batch = mlp_batch(16);
  batch.at("labels").set(3, Scalar::of(DType::U8, 10));
  EXPECT_TRUE(fails_with(ErrorCode::Fault,
                         {"test.tl:", "cross_entropy: index 10 is out of range for size 10"},
                         [&] { program.run(0, batch); }));
  for (const auto& [name, tensor] : program.read_persistent()) {
    EXPECT_TRUE(same_bits(tensor, before.at(name))) << name;
  }
  program.run(0, mlp_batch(16));
  EXPECT_EQ(text_of(engine().store().read("opt.steps")), "[1]");
}

TEST_P(Replay, StateReadAtAnotherPositionIsNotOverwrittenEarly) {
  Program program(
      engine(),
      compile_source("s = state(broadcast_to(tensor([[1.0, 2.0], [3.0, 4.0]]), [65536, 2, 2]))\n"
                     "export fn f() { s = s.mT }\nexport fn g() -> y { y = stack([min(s, 0), max(s, 0)]) }"));
  program.run(0, {});
  EXPECT_EQ(text_of(program.run(1, {}).at("y")), "[1, 3, 2, 4, 1, 3, 2, 4]");
}

TEST_P(Replay, StateKeepsItsMeaningWhenSwappedOrReadLate) {
  Program program(engine(), compile_source(R"(
    a = state([1.0, 2.0]); b = state([5.0]); c = state([7.0]); d = state(eye(2) * 2)
    export fn f() -> y {
      old = a
      a = a / sum(a) * 6
      b, c = c, b
      d = d @ d
      y = concat([old + d @ a, b, c])
    })"));
  EXPECT_EQ(text_of(program.run(0, {}).at("y")), "[9, 18, 7, 5]");
  EXPECT_EQ(text_of(program.run(0, {}).at("y")), "[34, 68, 5, 7]");
}

TEST_P(Replay, TapesShareTensorsByName) {
  Program writer(engine(), compile_source("w = param([1.0])\nexport fn f() { w += 1 }"));
  writer.run(0, {});
  Program reader(engine(), compile_source("w = param([1.0])\nexport fn f() -> y { y = w }"));
  writer.run(0, {});
  EXPECT_EQ(text_of(reader.run(0, {}).at("y")), "[3]");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"'w' is f32[1], but f32[2]"}, [&] {
    Program(engine(), compile_source("w = param(randn([2]))\nexport fn f() -> y { y = w }"));
  }));
}

TEST_P(Replay, RunningOutOfMemoryLeavesTheEngineWorking) {
  EXPECT_TRUE(fails_with(ErrorCode::OutOfMemory, {"bytes"}, [&] {
    engine().store().allocate("huge", DType::F32, {1 << 22, 1 << 22});
  }));
  EXPECT_EQ(text_of(run_source(engine(), "export fn f() -> y { y = arange(3) }").at("y")), "[0, 1, 2]");
}

TEST_P(Replay, AFailureOfAnyOneAllocationLeavesTheEngineWorking) {
  if (takes_a_sample(engine().device())) {
    GTEST_SKIP();
  }
  const Tape tape = compile_source(std::string(mlp_source()));
  const NamedTensors inputs = {{"images", uniform_tensor(DType::U8, {3, 28, 28}, 0, 255, 1)},
                               {"labels", uniform_tensor(DType::U8, {3}, 0, 10, 2)}};
  const auto state_after_a_step = [&](Engine& on) {
    Program program(on, tape);
    program.run(tape.function_named("train_step"), inputs);
    return program.read_persistent();
  };
  const NamedTensors expected = state_after_a_step(engine());
  int failures = 0;
  for (int left = -1; left <= 0; ++failures) {
    left = -1;
    Engine flaky(with_tracing(engine().device().sibling(), [&](const std::string& call) {
      if (call.starts_with("allocate") && --left == 0) {
        fail(ErrorCode::OutOfMemory, "no room");
      }
    }));
    left = failures + 1;
    const bool failed = fails_with(ErrorCode::OutOfMemory, {"no room"}, [&] { state_after_a_step(flaky); });
    ASSERT_EQ(failed, left <= 0);
    for (const auto& [name, tensor] : failed ? state_after_a_step(flaky) : NamedTensors()) {
      ASSERT_TRUE(same_bits(tensor, expected.at(name))) << name << " after allocation " << failures + 1;
    }
  }
  EXPECT_GT(failures, 20);
}

/// This needs 9 GB on the device, so it runs only if $TAPE_LARGE_TESTS is set.
TEST_P(Replay, OffsetsPass32Bits) {
  if (std::getenv("TAPE_LARGE_TESTS") == nullptr) {  // NOLINT(concurrency-mt-unsafe)
    GTEST_SKIP();
  }
  Program program(engine(), compile_source(R"(
    rows = 4194305
    export fn make() -> x { x = f16(arange(rows * 512) == rows * 512 - 1).reshape(rows, 512) * 30 }
    export fn f(x: f16[rows, 512]) -> y { y = softmax(x) }
    export fn ends(y: f16[rows, 512]) -> z { z = stack([min(y[0]), max(y[0]), y[-1, -1]]) })"));
  if (GetParam() == "webgpu") {
    EXPECT_TRUE(fails_with(ErrorCode::Device, {"test.tl:3", "2^31 elements"}, [&] { program.prepare(0); }));
    return;
  }
  for (FunctionId function = 0; function < 3; ++function) {
    program.prepare(function)->launch();
  }
  EXPECT_EQ(text_of(program.read_outputs(2).at("z")), "[0.001953125, 0.001953125, 1]");
}

TAPE_ON_EACH_BACK_END(Replay);

}  // namespace
}  // namespace tape::test
