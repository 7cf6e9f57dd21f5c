// Commands that read only constants run once, and again whenever that could change a result.
#include "vm/running/precomputed.h"

#include "tests/support/harness.h"

namespace tape::test {
namespace {

constexpr const char* kScaled = R"(
  dim n <= 8
  w = param(tensor([[1.0, 2], [3, 4]]))
  export fn f(x: f32[n, 2]) -> y { y = x @ (w @ w) })";

class Precomputing : public BackEndTest {
 protected:
  static std::string result_of(Program& program, std::int64_t rows = 1) {
    const HostTensor x = HostTensor::full({rows, 2}, Scalar::of(DType::F32, 1));
    const HostTensor y = program.run(0, {{"x", x}}).at("y");
    return fmt::format("{} {}", y.at(0).as<double>(), y.at(1).as<double>());
  }

  /// Changes `w` without the VM's knowledge, to a multiple of the identity.
  void overwrite(double scale) {
    engine().device().upload(engine().store().get("w").at(), floats({2, 2}, {scale, 0, 0, scale}).bytes());
    engine().synchronize();
  }
};

TEST_P(Precomputing, RunsOnceForAllShapesUntilAWeightIsWritten) {
  Program program(engine(), compile_source(kScaled));
  EXPECT_EQ(result_of(program), "22 32");
  overwrite(2);
  EXPECT_EQ(result_of(program, 7), "22 32");
  engine().store().write("w", floats({2, 2}, {3, 0, 0, 3}));
  EXPECT_EQ(result_of(program), "9 9");
  EXPECT_EQ(result_of(program, 7), "9 9");
  engine().store().erase("w");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"'w'"}, [&] { result_of(program); }));
  engine().store().write("w", floats({2, 2}, {4, 0, 0, 4}));
  EXPECT_EQ(result_of(program), "16 16");
}

TEST_P(Precomputing, FollowsMemoryThatTheHostShares) {
  for (const bool has_run : {false, true}) {
    Program program(engine(), compile_source(kScaled));
    if (has_run) {
      result_of(program, 7);
    }
    engine().store().get("w").packed->stop_tracking();
    for (const int scale : {2, 3}) {
      overwrite(scale);
      EXPECT_EQ(result_of(program, 7), fmt::format("{0} {0}", scale * scale));
    }
    engine().store().erase("w");
  }
}

TEST_P(Precomputing, FollowsAnotherTapeThatTrains) {
  Program program(engine(), compile_source(kScaled));
  EXPECT_EQ(result_of(program), "22 32");
  Program trainer(engine(),
                  compile_source("w = param(tensor([[1.0, 2], [3, 4]]))\nexport fn step() { w *= 2 }"));
  for (const char* expected : {"88 128", "352 512"}) {
    trainer.run(0, {});
    EXPECT_EQ(result_of(program), expected);
  }
}

TEST_P(Precomputing, AFaultIsReportedInEveryRun) {
  Program program(engine(), compile_source(R"(
    w, at = param(tensor([[1.0, 2], [3, 4]])), buffer(tensor([0, 2]))
    export fn f(x: f32[1, 2]) -> y { y = x @ w[at] })"));
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(fails_with(ErrorCode::Fault, {"2"}, [&] { result_of(program); }));
  }
  engine().store().write("at", HostTensor::full({2}, Scalar::of(DType::I64, 1)));
  EXPECT_EQ(result_of(program), "6 8");
}

TEST_P(Precomputing, ACancelledRunLeavesNothingHalfDone) {
  Program program(engine(), compile_source(kScaled));
  engine().cancel();
  EXPECT_TRUE(fails_with(ErrorCode::Cancelled, {}, [&] { result_of(program); }));
  EXPECT_EQ(result_of(program), "22 32");
}

TEST_P(Precomputing, ServesStagesOfComputedSizes) {
  Program program(engine(), compile_source(R"(
    w = param(tensor([[1.0, 2], [3, 4]]))
    export fn f(x: f32[1, 2]) -> y { y = x[x[:, 0] > 0] @ (w @ w) })"));
  EXPECT_EQ(result_of(program), "22 32");
  EXPECT_NE(program.shared_parts(0).precomputed, nullptr);
  engine().store().write("w", floats({2, 2}, {3, 0, 0, 3}));
  EXPECT_EQ(result_of(program), "9 9");
}

TEST_P(Precomputing, AGraphThatIsHandedOutDoesAllTheWork) {
  Program program(engine(), compile_source(kScaled));
  EXPECT_EQ(result_of(program), "22 32");
  const bool has_graph = program.prepare(0)->native_handle() != nullptr;
  EXPECT_EQ(has_graph, engine().device().info().id.starts_with("cuda") && uses_graphs());
  overwrite(2);
  EXPECT_EQ(result_of(program), has_graph ? "4 4" : "22 32");
}

TAPE_ON_EACH_BACK_END(Precomputing);

/// The bytes that are kept, or -1 if nothing is.
Bytes kept_bytes(const std::string& source, Bytes budget = 1 << 20) {
  const Tape tape = compile_source(source);
  const auto split = split_invariants(tape, tape.functions[0], {[](BufferId) { return true; }, budget});
  return split ? split->result_bytes : -1;
}

TEST(Invariants, KeepOnlyWhatLaterCommandsReadWithinTheBudget) {
  const std::string source = R"(
    w, v = param(randn(8, 8)), param(randn(8, 100))
    export fn f(x: f32[3, 8]) -> y { y = x @ ((w @ w @ w) @ v) })";
  EXPECT_EQ(kept_bytes(source), 8 * 100 * 4);
  EXPECT_EQ(kept_bytes(source, 1000), 8 * 8 * 4);
  EXPECT_EQ(kept_bytes(source, 100), -1);
}

TEST(Invariants, LeaveWhatDependsOnStateDrawsOrSizes) {
  for (const std::string weight : {"s @ s", "w @ randn(4, 4)", "w @ (w * n)"}) {
    EXPECT_EQ(kept_bytes("dim n <= 9\nw, s = param(randn(4, 4)), state(randn(4, 4))\n"
                         "export fn f(x: f32[n, 4]) -> y { y = x @ (" +
                         weight + ")\ns += 1 }"),
              -1)
        << weight;
  }
}

}  // namespace
}  // namespace tape::test
