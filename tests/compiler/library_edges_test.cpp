// Programs that sit on an edge of grad or of the library, with the values that PyTorch gives.
#include "tests/support/harness.h"

namespace tape::test {
namespace {

class LibraryEdges : public LongBackEndTest {
 protected:
  /// `body` sets y.
  std::string value_of(const std::string& declarations, const std::string& body) {
    const std::string source =
        fmt::format("import nn\n{}\nexport fn f() -> y {{\n{}\n}}", declarations, body);
    return text_of(run_source(*another_engine(), source).at("y"));
  }
};

TEST_P(LibraryEdges, AGradientIsAtTheValueThatTheLossRead) {
  const std::string model = "module M { w = param([1.0]) }\nm = M()";
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"loss = sum(m.w * m.w); m.w.assign(clamp(m.w, -5, 5)); y = grad(loss, m)[0]", "[2]"},
      {"loss = sum(m.w * m.w); m.w = m.w * 3; y = grad(loss, m.w)", "[2]"},
      {"m.w = m.w * 3; y = grad(sum(m.w * m.w), m)[0]", "[6]"},
      {"first = sum(m.w * m.w); m.w = m.w * 3; y = grad(first + sum(m.w * m.w), m)[0]", "[8]"},
      {"loss = sum(m.w * m.w); if loss > 0 { m.w = m.w * 3 }; y = grad(loss, m)[0]", "[2]"},
  };
  for (const auto& [body, expected] : rows) {
    EXPECT_EQ(value_of(model, body), expected) << body;
  }
}

TEST_P(LibraryEdges, AnOpWithNothingToDoStillGivesATensorOfItsOwn) {
  for (const char* same : {"reshape(a, a.shape)", "f32(a)", "a[:]", "a.T", "flatten(a)", "dropout(a)", "+a",
                           "broadcast_to(a, [1])", "concat([a])", "split(a, 1)[0]", "clamp(a)"}) {
    EXPECT_EQ(
        value_of("", fmt::format("a = ones(1); b = {}; y = concat(grad(sum(2 * b + 3 * a), [b, a]))", same)),
        "[2, 5]")
        << same;
  }
}

TEST_P(LibraryEdges, SingularPointsNaNAndIntegers) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"x = full([3], 2.0); y = grad(std(x), x)", "[0, 0, 0]"},
      {"x = zeros(1); y = round(1000 * grad(sum(grad(sum(softplus(x)), x)), x))", "[250]"},
      {"x = f32([0, 1]); y = round(grad(binary_cross_entropy(x, f32([1, 0])), x) / 1e9)", "[-500, 500]"},
      {"y = clamp(ones(2), tensor([nan, 2]))", "[nan, 2]"},
      {"y = round(1e4 * logsumexp(tensor([1, 2, 3])))", "[34076]"},
      {"y = [len(arange(0, 1, 0.1)), len(arange(5, 0, -2)), 1 // 0.1]", "[10, 3, 9]"},
  };
  for (const auto& [body, expected] : rows) {
    EXPECT_EQ(value_of("", body), expected) << body;
  }
}

TEST_P(LibraryEdges, ProbabilitiesOutOfRangeStopTheRun) {
  for (const auto& [arguments, name] :
       {std::pair("x, ones(1)", "prediction"), {"ones(1) / 2, x", "target"}}) {
    const std::string source =
        fmt::format("export fn f(x: f32[1]) -> y {{ y = binary_cross_entropy({}) }}", arguments);
    EXPECT_TRUE(
        fails_with(ErrorCode::Fault, {fmt::format("requires that each {} lies between 0 and 1", name)}, [&] {
          run_source(engine(), source, {{"x", floats({1}, {2.5})}});
        }));
    EXPECT_EQ(compile_source(source).buffers.at(0).index_limit, Size(1));
  }
}

TEST_P(LibraryEdges, APaddingRowStartsAsZeros) {
  EXPECT_EQ(value_of("e = nn.Embedding(3, 2, padding_idx = 0)", "y = i32(e.weight == 0)"),
            "[1, 1, 0, 0, 0, 0]");
  EXPECT_EQ(value_of("e = nn.Embedding(3, 1, padding_idx = -2)", "y = i32(e.weight == 0)"), "[0, 1, 0]");
}

TEST_P(LibraryEdges, EachSequenceOfACacheHasItsOwnPosition) {
  EXPECT_EQ(
      value_of("cache = nn.KVCache(2, 1, 4, 1)",
               "k = reshape(f32([10, 20]), 2, 1, 1, 1); cache(k, k, k, tensor([0, 2])); y = cache.keys"),
      "[10, 0, 0, 0, 0, 0, 20, 0]");
}

TEST_P(LibraryEdges, WhatLiesPastTheLengthOfACacheNeverMatters) {
  for (const char* call :
       {"cache(x, x, x, zero)", "cache(x[:, :, :1], x[:, :, :1], x[:, :, :1], zero)",
        "scaled_dot_product_attention(x, keys, keys, length = zero + 2)",
        "scaled_dot_product_attention(x, keys, keys, tensor([true] * 8), length = zero + 2)",
        "grad(sum(scaled_dot_product_attention(x, keys, keys, length = zero + 2)), x)"}) {
    for (const char* type : {"f32", "f16"}) {
      const std::string declarations = fmt::format("type = {}\ncache = nn.KVCache(1, 1, 8, 64, type)", type);
      EXPECT_EQ(value_of(declarations, fmt::format(R"(
        x, zero = ones(1, 1, 2, 64, dtype = type), tensor(0)
        keys = pad(x, [(0, 0), (0, 0), (0, 6), (0, 0)], inf)
        cache.keys, cache.values = keys, keys
        y = all(isfinite({})))",
                                                   call)),
                "[true]")
          << call << " in " << type;
    }
  }
}

TEST_P(LibraryEdges, ALoopThatLooksUpATableHasTheGradientOfItsUnrolledForm) {
  for (const char* read :
       {"w[j]", "w[j] * w[5 - j] + w[0]", "w[j, 1]", "w.T[:, j]", "sum(w[stack([j, j // 2])], 0)"}) {
    EXPECT_EQ(value_of("", fmt::format(R"(
      w = reshape(f32(arange(12)), 6, 2)
      fn step(total, j) {{ return total * 2 + {}, j }}
      fn slope(unroll) {{ return grad(sum(scan(step, zeros(2), tensor([4, 1, 4, 0]), unroll = unroll)[0]), w) }}
      y = [all(slope(false) == slope(true)), any(slope(false) != 0)])",
                                       read)),
              "[true, true]")
        << read;
  }
}

TEST_P(LibraryEdges, ManySlicesAndAssignmentsKeepTheirPlaces) {
  EXPECT_EQ(value_of("", R"(
    x, sums = f32(arange(12)), zeros(12)
    for i in range(1, 11) { sums[i] = sums[i - 1] + x[i] }
    y = concat([sums, grad(sum(sums), x)]))"),
            "[0, 1, 3, 6, 10, 15, 21, 28, 36, 45, 55, 0, 0, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]");
}

TAPE_ON_EACH_BACK_END(LibraryEdges);

TEST(LibraryEdgesInF64, NumbersKeepAllTheirDigits) {
  Engine engine(open_back_end("cpu"));
  const NamedTensors outputs = run_source(engine, R"(
    dim n <= 9
    export fn f(x: f64[n]) -> (a, b) { a, b = arange(0, 0.25, 0.1, dtype = f64)[1], x[0] * (1 / n) })",
                                          {{"x", HostTensor::of(DType::F64, {3}, {1, 1, 1})}});
  EXPECT_EQ(outputs.at("a").at(0).as<double>(), 0.1);
  EXPECT_EQ(outputs.at("b").at(0).as<double>(), 1.0 / 3);
}

TEST(SymbolicSizes, AreComparedByEachRun) {
  Engine engine(open_back_end("cpu"));
  Program program(engine, compile_source(R"(dim n <= 9
    export fn f(x: f32[n]) -> y {
      assert n != 3, "three is too many"
      y = 10 if n == 1 else 20
    })"));
  const auto result = [&](std::int64_t count) {
    return text_of(program.run(0, {{"x", HostTensor(DType::F32, {count})}}).at("y"));
  };
  EXPECT_EQ(result(1) + result(2), "[10][20]");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"three is too many"}, [&] { result(3); }));
}

TEST(LibraryErrors, NameTheCause) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {R"(s = ""; while true { s += "abcdefgh" })", "more than 20000000 steps"},
      {R"(s = "ab"; while true { s += s })", "a string holds at most"},
      {"x = ones(2); y = grad(sum(x), x * 2)", "was made after the value to differentiate"},
      {"y = arange(0, 1, 0)", "the step cannot be 0"},
      {"y = rotary(ones(2, 3), arange(2))", "do not form pairs"},
  };
  for (const auto& [body, message] : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadSource, {message}, [&, &text = body] {
      compile_source(fmt::format("export fn f() -> y {{ {} }}", text));
    })) << body;
  }
}

}  // namespace
}  // namespace tape::test
