#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

using Running = DeviceTest;
TAPE_ON_DEVICES(Running, "cpu", "cuda", "opencl", "webgpu");

TEST_P(Running, SignaturesAndMemoryAreKnownFirst) {
  const Program program = engine().load(counting_tape());
  const FunctionInfo main = program.functions().at(0);
  EXPECT_EQ(std::tie(main.name, main.inputs.at(0).name, main.outputs.at(0).shape),
            std::tuple("main", "x", Shape{-1, 2}));
  EXPECT_EQ(program.memory().persistent_bytes, 20);
  EXPECT_EQ(program.memory().argument_bytes, 2 * 1024 * 8);
  EXPECT_EQ(program.memory("main", {{"n", 3}}).argument_bytes, 2 * 3 * 8);
}

TEST_P(Running, TapesShareWeightsByName) {
  Program first = engine().load(counting_tape());
  Program second =
      engine().load(compiled("w = param(zeros(2, 2))\nexport fn f() -> (total) { total = sum(w) }"));
  second.run();
  EXPECT_EQ(get("total"), Floats{10});
  engine().set("w", {2, 2}, Floats{0, 1, 1, 0});
  engine().set("x", {1, 2}, Floats{5, 7});
  first.run();
  EXPECT_EQ(get("y"), Floats({7, 5}));
}

TEST_P(Running, AnotherModelKeepsItsOwnWeightsOnAForkToo) {
  const std::vector<std::byte> other =
      compiled("w = param([100.0, 1.0])\nexport fn f() -> (total) { total = sum(w) }");
  const Program first = engine().load(counting_tape());
  const Program second = engine().load(other);
  EXPECT_EQ(std::tuple(second.scope(), second.tensor_name("w")), std::tuple("2", "2/w"));
  engine().write(second.tensor_name("w"), Floats{200});
  Engine fork = engine().fork();
  fork.load(other).run();
  EXPECT_EQ(fork.get<float>("total"), Floats{201});
  fork.load_with("", {.data = other.data(), .bytes = other.size(), .scope = "fresh"}).run();
  EXPECT_EQ(fork.get<float>("total"), Floats{101});
  EXPECT_EQ(fork.get<float>("w"), Floats({1, 2, 3, 4}));
}

TEST_P(Running, ANameThatNoTapeOrTensorHasIsTheHostsAgain) {
  {
    const Program first = engine().load(counting_tape());
    engine().free("w");
  }
  engine().set("w", {2}, Floats{3, 4});
  engine().load(compiled("w = param([100.0, 1.0])\nexport fn f() -> (total) { total = sum(w) }")).run();
  EXPECT_EQ(get("total"), Floats{7});
}

TEST_P(Running, PartialWeightsAreReported) {
  const std::string path = testing::TempDir() + "partial" + std::to_string(getpid());
  Engine saved("cpu");
  saved.set("count", {}, Floats{5});
  saved.save_tensors(path);
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "missing: w", [&] { engine().load(counting_tape(), path); }));
  std::string report;
  engine().load_with(
      "", {.data = counting_tape().data(),
           .bytes = counting_tape().size(),
           .weights = path.c_str(),
           .partial = 1,
           .report = [](void* text, const char* line) { *static_cast<std::string*>(text) += line; },
           .report_context = &report});
  unlink(path.c_str());
  EXPECT_EQ(std::tuple(report, get("count")), std::tuple("missing: w", Floats{5}));
}

TEST_P(Running, AnExecutableFollowsItsTensors) {
  engine().set("x", {1, 2}, Floats{1, 0});
  Executable executable = engine().load(counting_tape()).prepare();
  executable.upload();
  EXPECT_EQ(get("count"), Floats{0});
  executable.launch();
  EXPECT_EQ(executable.update(), TAPE_UNCHANGED);
  EXPECT_EQ(executable.info().native_graph != nullptr, GetParam() == "cuda");

  engine().set("moved", {1, 2}, Floats{0, 1});
  engine().bind("x", engine().export_tensor("moved"));
  EXPECT_EQ(executable.update(), TAPE_UPDATED_IN_PLACE);
  executable.launch();
  EXPECT_EQ(get("y"), Floats({4, 5}));

  engine().set("x", {2, 2}, Floats{1, 0, 0, 1});
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "f32[2, 2], but f32[1, 2] is needed", [&] { executable.launch(); }));
  EXPECT_EQ(executable.update(), TAPE_REBUILT);
  executable.launch();
  EXPECT_EQ(get("y"), Floats({3, 4, 5, 6}));

  engine().free("w");
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "no tensor named 'w'", [&] { executable.launch(); }));
  EXPECT_EQ(executable.info().launch_count, 3);
  EXPECT_STREQ(executable.info().function, "main");
}

TEST_P(Running, GoesOnAfterRunningOutOfMemory) {
  Engine limited(GetParam(), {.memory_limit = 64 << 20});
  EXPECT_TRUE(throws(TAPE_OUT_OF_MEMORY, "limit", [&] { limited.allocate("big", TAPE_U8, {65 << 20}); }));
  if (GetParam() != "cpu") {
    EXPECT_TRUE(throws(TAPE_OUT_OF_MEMORY, "", [&] { engine().allocate("big", TAPE_U8, {1L << 40}); }));
  }
  for (Engine* each : {&limited, &engine()}) {
    each->set("x", {1, 2}, Floats{1, 1});
    each->load(counting_tape()).run();
    EXPECT_EQ(each->get<float>("y"), Floats({4, 6}));
  }
}

TEST_P(Running, AFaultIsReportedOnce) {
  Program program = engine().load(
      compiled("export fn f(label: i32[1]) -> (loss) { loss = cross_entropy(zeros(1, 4), label) }"));
  engine().set("label", {1}, std::array{4});
  program.prepare().launch();
  EXPECT_TRUE(throws(TAPE_FAULT, "index 4 is out of range", [&] { engine().synchronize(); }));
  engine().set("label", {1}, std::array{3});
  program.run();
  EXPECT_FLOAT_EQ(get("loss")[0], 1.3862944F);
}

TEST_P(Running, EightThreadsShareOneCopyOfTheWeights) {
  const Program loaded = engine().load(counting_tape());
  const auto serve = [&](float number) {
    Engine own = engine().fork();
    Program program = own.load(counting_tape());
    own.set("x", {1, 2}, Floats{number, 0});
    for (int turn = 0; turn < 50; ++turn) {
      program.run();
      EXPECT_EQ(own.get<float>("y"),
                Floats({number + static_cast<float>(turn), 2 * number + static_cast<float>(turn)}));
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int number = 0; number < 8; ++number) {
      threads.emplace_back(serve, number);
    }
  }
  EXPECT_EQ(get("count"), Floats{0});
  Engine fork = engine().fork();
  engine().write("w", Floats{9});
  EXPECT_EQ(fork.get<float>("w")[0], 9);
}

TEST_P(Running, ThreadsTakeTurnsOnOneEngineUntilItIsDisposed) {
  engine().set("x", {1, 2}, Floats{1, 0});
  const Program program = engine().load(counting_tape());
  std::atomic<int> runs = 0;
  std::vector<std::jthread> threads;
  for (int number = 0; number < 4; ++number) {
    threads.emplace_back([&] {
      tape_status status = TAPE_OK;
      while (runs++ < 100000 && (status = tape_program_run(program.handle(), nullptr)) == TAPE_OK) {
        std::this_thread::yield();
      }
      EXPECT_TRUE(status == TAPE_BAD_HANDLE || status == TAPE_OK);
    });
  }
  while (runs < 50) {
    std::this_thread::yield();
  }
  EXPECT_GE(get("count")[0], 46);
  EXPECT_EQ(tape_engine_dispose(engine().handle()), TAPE_OK);
}

TEST_P(Running, TheTraceHasEachCall) {
  std::vector<std::string> lines;
  const auto note = [](void* context, const char* line) {
    static_cast<std::vector<std::string>*>(context)->emplace_back(line);
  };
  Engine(GetParam(), {.trace = note, .trace_context = &lines}).allocate("a", TAPE_F32, {2});
  EXPECT_EQ(std::ranges::count(lines, "tape_tensor_create"), 1);
  EXPECT_EQ(std::ranges::count(lines, "tape_engine_dispose"), 1);
  EXPECT_TRUE(
      std::ranges::any_of(lines, [](const std::string& line) { return line.starts_with("allocate"); }));
}

TEST(Callbacks, CannotUseTheEngineThatCallsThem) {
  struct Context {
    tape_engine engine = nullptr;
    tape_status status = TAPE_OK;
  } context;
  const auto reenter = [](void* given, const char* /*line*/) {
    auto& own = *static_cast<Context*>(given);
    own.status = tape_engine_synchronize(own.engine);
  };
  Engine engine("cpu", {.trace = reenter, .trace_context = &context});
  context.engine = engine.handle();
  engine.allocate("a", TAPE_F32, {2});
  EXPECT_TRUE(refused(context.status, TAPE_BAD_INPUT, "a callback cannot"));
}

TEST(TwoRings, CannotWriteOneState) {
  Engine engine("cpu");
  engine.set("x", {1, 2}, Floats{1, 1});
  Program program = engine.load(counting_tape());
  const Ring first = program.start_ring();
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "writes 'count'", [&] { program.start_ring(); }));
}

TEST_P(Running, AThousandEnginesLeakNoHostMemory) {
  const auto rounds = [&](int count) {
    for (int round = 0; round < count; ++round) {
      Engine own(GetParam());
      own.set("x", {1, 2}, Floats{1, 1});
      own.load(counting_tape()).run();
    }
    return static_cast<std::int64_t>(mallinfo2().uordblks);
  };
  const std::int64_t settled = rounds(20);
  // The smallest block that malloc gives is 32 bytes.
  EXPECT_LT(rounds(1000) - settled, 1000 * 32);
}

TEST(Devices, AreListedWithTheirProblems) {
  const tape_device_info* const* list = nullptr;
  std::size_t count = 0;
  check(tape_device_list(&list, &count));
  std::map<std::string, std::string> problems;
  for (const tape_device_info* device : std::span(list, count)) {
    problems[device->id] = device->problem;
  }
  EXPECT_EQ(problems.at("cpu"), "");
  for (const auto& entry : problems) {
    if (entry.second.empty()) {
      EXPECT_EQ(Engine(entry.first).info().device->id, entry.first);
    } else {
      EXPECT_TRUE(throws(TAPE_DEVICE_ERROR, entry.second, [&] { const Engine absent(entry.first); }));
    }
  }
}

}  // namespace
}  // namespace tape::test
