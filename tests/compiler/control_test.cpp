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

/// Each program runs twice: with `n` known when compiling, and with it as an input.
TEST_P(Control, JumpsAndShortCircuitsMeanTheSameWhenCompilingAndInARun) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"y = 0\nwhile true { y += 1; if y * y > n { break } }", "[3]"},
      {"y, i = 0, 0\nwhile i < n { i += 1; if i % 2 == 0 { continue }; if i > 5 { break }; y += i }", "[9]"},
      {"t = 0\nfor i in range(5) { if i * 3 > n { break } elif i == 1 { continue }; t += 10 }\ny = [i, t]",
       "[3, 20]"},
      {"y = 0\nfor i in range(3) { for j in range(3) { if i + j + 5 > n { break }; y += 1 }; y += 100 }",
       "[306]"},
      {"y = 0\nfor f in [abs, negative, square] { if y + n > 9 { break }; y += f(3) }", "[3]"},
      {"if n < 3 { y = 1 }\nelif n < 8 { y = 2 } else { y = 3 }", "[2]"},
      {"y = [n > 1 and n < 9, n > 8 or not n == 7, n > 1 and false, n > 8 or true]",
       "[true, false, false, true]"},
      {"x = arange(4)\ny = [n < 4 and x[n] > 0, n > 3 or x[n] > 0, n > 3 and x[n - 4] == 3]",
       "[false, true, true]"},
  };
  for (const auto& [body, expected] : rows) {
    const std::string known = "export fn f() -> y { n = 7\n" + body + " }";
    EXPECT_EQ(text_of(run_source(engine(), known).at("y")), expected) << body;
    const std::string given = "export fn f(n: i64) -> y {\n" + body + " }";
    EXPECT_EQ(text_of(run_source(engine(), given, {{"n", integer(7)}}).at("y")), expected) << body;
  }
}

TEST_P(Control, PrintGivesTheHostEachLineInOrder) {
  Program program(engine(), compile_source(R"(
    dim k <= 9
    s = state(0)
    export fn f(x: f32[k], n: i64) -> dx {
      print("{} of", k, [x * 2, s])
      s += 1
      i = 0
      while i < n { if i == 1 { print("one") } else { print(i > 0, i) }; i += 1 }
      fn step(c, v) { print("item", v); return c * v, [] }
      dx = grad(scan(step, 1.0, x)[0], x)
      assert n < 9, "n is too large"
      print(x[:, none].T, x[x > 9])
    })"));
  std::string printed;
  const auto run = [&](double n) {
    printed.clear();
    return text_of(
        run_poisoned(engine(), program, {{"x", floats({2}, {3, 0.5})}, {"n", integer(n)}}).at("dx"));
  };
  EXPECT_EQ(run(1), "[0.5, 3]");
  engine().set_printer([&](const std::string& line) { printed += line + "|"; });
  EXPECT_EQ(run(3), "[0.5, 3]");
  EXPECT_EQ(printed, "{} of 2 [[6, 1], 1]|false 0|one|true 2|item 3|item 0.5|[[3, 0.5]] []|");
  EXPECT_TRUE(fails_with(ErrorCode::Fault, {"n is too large"}, [&] { run(9); }));
  EXPECT_TRUE(printed.ends_with("true 8|item 3|item 0.5|")) << printed;
}

TEST_P(Control, AnAssertionStopsARunBeforeItChangesState) {
  Program program(engine(), compile_source(R"(
    s = state(zeros(2))
    export fn f(x: f32[2]) {
      assert isfinite(x), "x must be finite"
      s += x
      if x[0] > 5 { assert x[1] > 5 and x[1] < 9 }
    })"));
  const auto run = [&](double first, double second) {
    program.run(0, {{"x", floats({2}, {first, second})}});
  };
  run(1, 2);
  EXPECT_TRUE(fails_with(ErrorCode::Fault, {":4:7: assert failed: x must be finite"}, [&] { run(1, NAN); }));
  EXPECT_TRUE(fails_with(ErrorCode::Fault, {"does not hold"}, [&] { run(6, 9); }));
  run(6, 6);
  EXPECT_EQ(stored("s"), "[7, 8]");
}

TEST_P(Control, LinearAlgebraRunsAsLoops) {
  const NamedTensors outputs = run_source(engine(), R"(import linalg
    export fn f(x: f32[12, 12]) -> errors {
      a = x @ x.T + eye(12)
      l, (q, r) = linalg.cholesky(a), linalg.qr(x)
      errors = [norm(a @ linalg.solve(a, x) - x), norm(l @ l.T - a), norm(q @ r - x)]
    })",
                                          {{"x", uniform_tensor(DType::F32, {12, 12}, -1, 1, 1)}});
  // Each has 144 elements, whose errors are some units in the last place of numbers below 10.
  EXPECT_TRUE(std::ranges::all_of(outputs.at("errors").values(), [](double error) { return error < 2e-5; }))
      << text_of(outputs.at("errors"));
}

TAPE_ON_EACH_BACK_END(Control);

}  // namespace
}  // namespace tape::test
