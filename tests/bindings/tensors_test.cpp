#include <dlpack/dlpack.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

using Tensors = DeviceTest;
TAPE_ON_DEVICES(Tensors, "cpu", "cuda", "opencl", "webgpu");

TEST_P(Tensors, AreMadeListedAndFreed) {
  engine().allocate("zeros", TAPE_F32, {2, 1});
  engine().set("empty", {0, 3}, Floats{});
  engine().set("scalar", {}, std::array<std::int16_t, 1>{-7});
  EXPECT_EQ(get("zeros"), Floats({0, 0}));
  EXPECT_EQ(engine().get<std::int16_t>("scalar")[0], -7);
  engine().free("zeros");
  const std::vector<TensorInfo> all = engine().tensors();
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(std::tie(all[0].name, all[0].shape), std::tuple("empty", Shape{0, 3}));
  EXPECT_EQ(all[1].dtype, TAPE_I16);
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "did you mean 'scalar'", [&] { get("scaler"); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "another element type", [&] { get("scalar"); }));
}

TEST_P(Tensors, TakePartialTransfersAndAccumulate) {
  engine().set("a", {5}, Floats{1, 2, 3, 4, 5});
  engine().write("a", Floats{20, 30}, 1);
  engine().write("a", Floats{1, 1}, 3, TAPE_ACCUMULATE);
  EXPECT_EQ(get("a"), Floats({1, 20, 30, 5, 6}));
  Floats part = {100, 100};
  engine().read("a", part, 2, TAPE_ACCUMULATE);
  EXPECT_EQ(part, Floats({130, 105}));
  engine().copy("b", "a");
  engine().copy("b", "a", TAPE_ACCUMULATE);
  engine().copy("b", "b", TAPE_ACCUMULATE);
  EXPECT_EQ(get("b"), Floats({4, 80, 120, 20, 24}));
  engine().convert("b", TAPE_U8);
  EXPECT_EQ(engine().get<std::uint8_t>("b")[2], 120);
}

TEST_P(Tensors, MoveThroughPinnedMemoryWithoutWaiting) {
  void* memory = nullptr;
  check(tape_pinned_allocate(engine().handle(), 16, &memory));
  const std::span pinned(static_cast<float*>(memory), 4);
  std::iota(pinned.begin(), pinned.end(), 1.0F);
  engine().allocate("a", TAPE_F32, {2});
  engine().write("a", pinned.first(2), 0, TAPE_ASYNC);
  engine().read("a", pinned.last(2), 0, TAPE_ASYNC);
  engine().synchronize();
  EXPECT_EQ(Floats(pinned.begin(), pinned.end()), Floats({1, 2, 1, 2}));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "tape_pinned_allocate", [&] {
    engine().write("a", Floats{1, 2}, 0, TAPE_ASYNC);
  }));
  check(tape_pinned_free(engine().handle(), memory));
  EXPECT_TRUE(refused(tape_pinned_free(engine().handle(), memory), TAPE_BAD_INPUT, "not pinned"));
}

TEST_P(Tensors, SeededFillsEqualTheCpus) {
  Engine cpu("cpu");
  for (Engine* each : {&cpu, &engine()}) {
    each->allocate("uniform", TAPE_F32, {4001});
    each->allocate("normal", TAPE_F32, {4001});
    each->fill_uniform("uniform", 5, 0.25);
    each->fill_normal("normal", 5, 10, 2);
  }
  const Floats uniform = get("uniform");
  EXPECT_EQ(uniform, cpu.get<float>("uniform"));
  EXPECT_NEAR(std::ranges::min(uniform), -0.25, 0.002);
  EXPECT_NEAR(std::ranges::max(uniform), 0.25, 0.002);
  const Floats normal = get("normal");
  // Four standard errors.
  EXPECT_NEAR(std::accumulate(normal.begin(), normal.end(), 0.0) / 4001, 10, 4 * 2 / 63.0);
  EXPECT_NEAR(normal.back(), cpu.get<float>("normal").back(), 1e-4);
  engine().fill_uniform("uniform", 6, 3, 4);
  EXPECT_GE(std::ranges::min(get("uniform")), 3);
}

TEST_P(Tensors, AreSavedAndLoaded) {
  const std::string path = testing::TempDir() + "tape-api-" + std::to_string(getpid()) + ".safetensors";
  engine().set("a", {2}, Floats{1.5, 2});
  engine().save_tensors(path);
  Engine other(GetParam());
  other.allocate("a", TAPE_F64, {2});
  other.load_tensors(path);
  EXPECT_EQ(other.get<double>("a"), std::vector({1.5, 2.0}));
  other.allocate("a", TAPE_I32, {2});
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "1.5", [&] { other.load_tensors(path); }));
  std::filesystem::remove(path);
}

struct Lent {
  alignas(16) std::array<float, 4> values = {1, 2, 3, 4};
  std::array<std::int64_t, 2> shape = {2, 2};
  std::array<std::int64_t, 2> strides = {2, 1};
  int deletions = 0;
  DLManagedTensor managed = {
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 0},
      this,
      [](DLManagedTensor* self) { ++static_cast<Lent*>(self->manager_ctx)->deletions; }};
};

TEST_P(Tensors, FollowTheCallersStrides) {
  Lent lent;
  lent.strides = {1, 2};
  EXPECT_TRUE(engine().bind("x", &lent.managed));
  EXPECT_EQ(lent.deletions, 1);
  engine().load(compiled("export fn f(x: f32[2, 2]) -> (y) { y = x + 1 }")).run();
  EXPECT_EQ(get("y"), Floats({2, 4, 3, 5}));
  lent.strides = {0, -1};
  lent.managed.dl_tensor.byte_offset = 12;
  engine().bind("x", &lent.managed);
  EXPECT_EQ(get("x"), Floats({4, 3, 4, 3}));
}

TEST_P(Tensors, AreSharedBetweenEnginesWithNoCopy) {
  Engine other(GetParam());
  other.set("lent", {1, 2}, Floats{1, 1});
  other.allocate("result", TAPE_F32, {1, 2});
  EXPECT_FALSE(engine().bind("x", other.export_tensor("lent")));
  EXPECT_FALSE(engine().bind("y", other.export_tensor("result")));
  other.write("lent", Floats{1, 0});
  Program program = engine().load(counting_tape());
  program.run();
  EXPECT_EQ(other.get<float>("result"), Floats({1, 2}));
  engine().bind("y", other.export_tensor("lent"));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "overlap", [&] { program.run(); }));
  other = Engine("cpu");
  EXPECT_EQ(get("x"), Floats({1, 0}));
}

/// The CPU keeps a packed copy of this weight.
TEST(PackedWeights, FollowEveryWayOfChangingATensor) {
  Engine engine("cpu");
  const std::vector<std::byte> tape = compiled(R"(w = param(ones(32, 1))
    export fn f(x: f32[2, 1]) -> (y) { y = linear(x, w) })");
  Program program = engine.load(tape);
  engine.set("x", {2, 1}, Floats{1, 1});
  Engine fork = engine.fork();
  fork.set("x", {2, 1}, Floats{1, 1});
  Program forked = fork.load(tape);
  const auto first = [](Engine& own, Program& run) {
    run.run();
    return own.get<float>("y")[0];
  };
  EXPECT_EQ(first(engine, program), 1);
  EXPECT_EQ(first(fork, forked), 1);
  engine.write("w", Floats{2});
  EXPECT_EQ(first(fork, forked), 2);
  engine.copy("w", "w", TAPE_ACCUMULATE);
  EXPECT_EQ(first(engine, program), 4);
  engine.fill_normal("w", 0, 5, 0);
  EXPECT_EQ(first(engine, program), 5);

  DLManagedTensor* exported = engine.export_tensor("w");
  for (const float value : {6.0F, 7.0F}) {
    *static_cast<float*>(exported->dl_tensor.data) = value;
    EXPECT_EQ(first(engine, program), value);
    EXPECT_EQ(first(fork, forked), value);
  }
  Engine borrower("cpu");
  EXPECT_FALSE(borrower.bind("w", exported));
  borrower.set("x", {2, 1}, Floats{1, 1});
  Program borrowing = borrower.load(tape);
  for (const float value : {8.0F, 9.0F}) {
    engine.write("w", Floats{value});
    EXPECT_EQ(first(borrower, borrowing), value);
  }
}

TEST(Lending, TheDeleterRunsOnceEvenOnFailure) {
  Lent lent;
  {
    Engine cpu("cpu");
    EXPECT_FALSE(cpu.bind("x", &lent.managed));
    EXPECT_EQ(lent.deletions, 0);
  }
  EXPECT_EQ(lent.deletions, 1);
  lent.managed.dl_tensor.dtype.lanes = 4;
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "4 lanes", [&] { Engine("cpu").bind("x", &lent.managed); }));
  EXPECT_TRUE(refused(tape_tensor_bind(nullptr, "x", &lent.managed, nullptr), TAPE_BAD_HANDLE, "engine"));
  EXPECT_EQ(lent.deletions, 3);
}

}  // namespace
}  // namespace tape::test
