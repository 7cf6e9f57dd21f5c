// Branches, loops, scans and partial updates, where they meet state.
#include "compiler/frontends/front_end.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

class Control : public BackEndTest {
 protected:
  static HostTensor integer(double value) { return HostTensor::of(DType::I64, {}, {value}); }
  std::string stored(const std::string& name) { return text_of(engine().store().read(name)); }
};

TEST_P(Control, ALoopRunsAsOftenAsItsDataSays) {
  Program program(engine(), compile_source(R"(
    longest = state(0)
    export fn f(start: i64) -> (steps, peak) {
      steps, peak, n = 0, start, start
      while n != 1 {
        if n % 2 == 0 { n = n // 2 } else { n = 3 * n + 1; peak = maximum(peak, n) }
        steps += 1
        if steps > longest { longest = steps }
      }
    })"));
  const auto result = [&](double start) {
    const NamedTensors outputs = run_poisoned(engine(), program, {{"start", integer(start)}});
    return text_of(outputs.at("steps")) + text_of(outputs.at("peak"));
  };
  EXPECT_EQ(result(27), "[111][9232]");
  EXPECT_EQ(result(1), "[0][1]");
  EXPECT_EQ(result(6), "[8][16]");
  EXPECT_EQ(stored("longest"), "[111]");
}

TEST_P(Control, CarriedValuesMaySwapAndShareAStart) {
  const NamedTensors outputs = run_source(engine(), R"(export fn f(n: i64) -> (a, b, first) {
    first = n * 0 + 1
    a, b, i = first, first, 0
    while i < n { a, b, i = b, a + b, i + 1 }
  })",
                                          {{"n", integer(10)}});
  EXPECT_EQ(text_of(outputs.at("a")) + text_of(outputs.at("b")) + text_of(outputs.at("first")),
            "[89][144][1]");
}

TEST_P(Control, DrawsInLoopsAndBranchesFollowTheStream) {
  const auto drawn = [&](const std::string& body) {
    return text_of(run_source(*another_engine({}, 7),
                              "export fn f(n: i64) -> (y) { y = zeros(4, 4)\n" + body + "\ny[3] = rand(4) }",
                              {{"n", integer(3)}})
                       .at("y"));
  };
  const std::string straight = drawn("y[:3] = rand(3, 4)");
  EXPECT_EQ(drawn("i = 0; while i < n { y[i] = rand(4); i += 1 }"), straight);
  EXPECT_EQ(drawn("if n < 0 { y = rand(4, 4) } else { y[:3] = rand(3, 4) }"), straight);
  EXPECT_EQ(drawn("y[:3] = scan(fn(c, x) { return c, rand(4) }, 0, arange(3), unroll = false)[1]"), straight);
}

TEST_P(Control, AScanOfNothingGivesItsStart) {
  const NamedTensors outputs = run_source(engine(),
                                          "dim n <= 9\nexport fn f(x: f32[n]) -> (total, all) { total, all = "
                                          "scan(fn(c, v) { return c + v, c }, 5.0, x) }",
                                          {{"x", HostTensor()}});
  EXPECT_EQ(text_of(outputs.at("total")) + text_of(outputs.at("all")), "[5][]");
}

TEST_P(Control, AnOldValueSurvivesAnUpdateOfItsPart) {
  Program program(engine(), compile_source(R"(
    s = state(arange(4))
    export fn f(i: i64) -> (gap) {
      old = s
      s[i] += 10
      gap = sum(s) - old
    })"));
  EXPECT_EQ(text_of(run_poisoned(engine(), program, {{"i", integer(-1)}}).at("gap")), "[16, 15, 14, 13]");
  EXPECT_EQ(stored("s"), "[0, 1, 2, 13]");
}

TEST_P(Control, AnIndexOutOfRangeNamesItsOpAndChangesNothing) {
  Program program(engine(), compile_source(R"(
    s = state(arange(4))
    export fn write(i: i64) { s = slice_scatter(s, tensor([7, 8]), 0, i) }
    export fn walk(i: i64) { k = i; while k != 99 { s[k] = 1; k += 1 } }
    export fn read(i: i64) -> (y) { y = s[i] })"));
  const auto faults = [&](FunctionId function, double index, const std::string& message) {
    return fails_with(ErrorCode::Fault, {message}, [&] { program.run(function, {{"i", integer(index)}}); });
  };
  EXPECT_TRUE(faults(0, 3, "slice_scatter: index 4 is out of range for size 4"));
  EXPECT_TRUE(faults(2, -5, "index: index -5 is out of range"));
  EXPECT_EQ(stored("s"), "[0, 1, 2, 3]");
  EXPECT_TRUE(faults(1, 2, "index 4"));
  EXPECT_EQ(stored("s"), "[0, 1, 1, 1]");
}

TEST_P(Control, SamplesFollowTheirProbabilities) {
  const std::string source = R"(export fn f(t: f32, k: i64, p: f32) -> (y) {
    y = mean(f32(one_hot(sample(broadcast_to(log([0.1, 0.0, 0.6, 0.3]), [20000, 4]), t, k, p), 4)), 0) })";
  const auto expect_shares = [&](double temperature, double top, double mass,
                                 const std::vector<double>& shares) {
    const std::vector<double> found =
        run_source(engine(), source,
                   {{"t", floats({}, {temperature})}, {"k", integer(top)}, {"p", floats({}, {mass})}})
            .at("y")
            .values();
    for (std::size_t index = 0; index < shares.size(); ++index) {
      // Four standard errors.
      EXPECT_NEAR(found[index], shares[index], 4 * std::sqrt(shares[index] * (1 - shares[index]) / 20000));
    }
  };
  expect_shares(1, 0, 1, {0.1, 0, 0.6, 0.3});
  expect_shares(0.5, 2, 1, {0, 0, 0.8, 0.2});
  expect_shares(0, 9, 1, {0, 0, 1, 0});
  expect_shares(1, 0, 0.65, {0, 0, 2.0 / 3, 1.0 / 3});
  // Among the first two, the likeliest has two thirds.
  expect_shares(1, 2, 0.65, {0, 0, 1, 0});
  expect_shares(1, 9, 0, {0, 0, 1, 0});
}

TEST_P(Control, AutocastKeepsTheWeightsAndTheirGradientsWide) {
  const NamedTensors outputs = run_source(engine(), R"(
    w = param([[257.0]])
    export fn f() -> (y: bf16[1, 1], dw: f32[1, 1], after: f32[1, 1]) {
      y = autocast(bf16, linear, [[3.0]], w, [1.0])
      dw, after = grad(sum(y), w), linear([[3.0]], w)
    })");
  EXPECT_EQ(text_of(outputs.at("y")) + text_of(outputs.at("dw")) + text_of(outputs.at("after")),
            "[768][3][771]");
}

TAPE_ON_EACH_BACK_END(Control);

}  // namespace
}  // namespace tape::test
