// Which tensors of a file a tape takes, and which tensors of an engine.
#include "tests/support/harness.h"

namespace tape::test {
namespace {

constexpr const char* kTwoLayers = R"(import nn
  module Block { fc = nn.Linear(1, 1, false) }
  module Net { layers, norm = [Block(), Block()], nn.BatchNorm2d(1) }
  net = Net()
  export fn f() {})";

NamedTensors two_layers(const std::string& prefix = "") {
  NamedTensors weights;
  for (const char* name : {"layers.0.fc.weight", "layers.1.fc.weight"}) {
    weights.emplace(prefix + name, floats({1, 1}, {5}));
  }
  for (const char* name : {"norm.gamma", "norm.beta", "norm.running_mean", "norm.running_var"}) {
    weights.emplace(prefix + name, floats({1}, {5}));
  }
  return weights;
}

TEST(Weights, MayLieUnderOneMoreModuleBesideHarmlessLeftovers) {
  const Tape tape = compile_source(kTwoLayers);
  for (const std::string prefix : {"", "bert.", "_orig_mod."}) {
    NamedTensors weights = two_layers(prefix);
    for (const char* name : {"pooler.dense.weight", "norm.num_batches_tracked", "layers.0.attn.bias",
                             "layers.1.rotary_emb.inv_freq", "opt.m.layers.0.fc.weight", "opt.lr"}) {
      weights.emplace(prefix + name, floats({1}, {1}));
    }
    weights.emplace("cls.predictions.bias", floats({1}, {1}));
    EXPECT_EQ(match_weights(tape, weights).size(), 6U) << prefix;
  }
}

TEST(Weights, OfAnotherModelAreRefusedUnlessPartial) {
  struct Row {
    std::string name;
    std::optional<HostTensor> tensor;
    std::string cause;
    std::size_t matching;
  };
  const HostTensor one = floats({1, 1}, {1});
  const std::vector<Row> rows = {
      {"layers.2.fc.weight", one, "adapted model: layers.2.*", 6},
      {"layers.1.fc.bias", one, "layers.1.fc.bias", 6},
      {"layers.1.q_norm.weight", one, "layers.1.q_norm.*", 6},
      {"layers.0.fc.weight_scale", one, "layers.0.fc.weight_scale", 6},
      {"layers.0.fc.SCB", one, "layers.0.fc.SCB", 6},
      {"base_model.model.layers.0.fc.lora_A.weight", one, "adapted model: base_model.*", 6},
      {"layers.0.fc.weight", one.converted(DType::I8),
       "as integers, as in a quantised model: layers.0.fc.weight (i8)", 5},
      {"layers.0.fc.weight", floats({1}, {1}), "has shape [1], but must be [1, 1]", 5},
      {"norm.running_var", std::nullopt, "missing: norm.running_var", 5}};
  // That the tape holds data for every name makes no difference.
  const Tape tape = compile_source(kTwoLayers, {.weights = two_layers()});
  for (const Row& row : rows) {
    NamedTensors weights = two_layers();
    weights.erase(row.name);
    if (row.tensor) {
      weights.emplace(row.name, *row.tensor);
    }
    EXPECT_TRUE(
        fails_with(ErrorCode::BadInput, {row.cause, "--partial"}, [&] { match_weights(tape, weights); }));
    std::string report;
    EXPECT_EQ(
        match_weights(tape, weights, {"", true, [&](const std::string& line) { report += line; }}).size(),
        row.matching);
    EXPECT_NE(report.find(row.cause), std::string::npos) << report;
  }
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"no name matches"},
                         [&] { match_weights(tape, two_layers("a.b.c.")); }));
}

/// y = w x + count, where each call adds 1 to the count.
Tape scaling(const std::string& first_value, const compiler::CompileOptions& options = {}) {
  return compile_source(fmt::format(R"(w, count = param({}), state(0.0)
    export fn f(x: f32[2]) -> (y) {{ y = sum(w * x) + count; count += 1 }})",
                                    first_value),
                        options);
}

double result_of(Program& program) {
  return program.run(0, {{"x", floats({2}, {1, 0})}}).at("y").values()[0];
}

class OneEngine : public testing::Test {
 protected:
  Engine engine{open_back_end("cpu")};
};

TEST_F(OneEngine, ModelsKeepTheirOwnWeightsAndState) {
  Program two(engine, scaling("[2.0, 1.0]"));
  Program hundred(engine, scaling("[100.0, 1.0]"));
  Program tuned(engine, scaling("[2.0, 1.0]"), {{"w", floats({2}, {50, 1})}});
  EXPECT_EQ(std::tuple(result_of(two), result_of(hundred), result_of(tuned)), std::tuple(2, 100, 50));

  Program even(engine, scaling("[9.0, 9.0]"));
  EXPECT_EQ(result_of(even), 9);

  Program again(engine, scaling("[100.0, 1.0]"));
  EXPECT_EQ(again.tensor_name("w"), "2/w");
  engine.store().write(hundred.tensor_name("w"), floats({2}, {7, 0}));
  EXPECT_EQ(result_of(again), 7 + 1);
  EXPECT_EQ(result_of(two), 2 + 1);
}

TEST_F(OneEngine, ATapeWithNoDataSharesAndSoDoesWhatTheHostMade) {
  Program trained(engine, scaling("[2.0, 1.0]"));
  Program drawn(engine, scaling("randn([2])"));
  Program bare(engine, scaling("[9.0, 1.0]", {.embed_weights = false}));
  EXPECT_EQ(result_of(drawn), 2);
  EXPECT_EQ(result_of(bare), 2 + 1);
  EXPECT_TRUE(drawn.drawn_parameters().empty());

  engine.store().write("v", floats({2}, {5, 6}));
  EXPECT_EQ(text_of(run_source(engine, "v = param([1.0, 2.0])\nexport fn f() -> (y) { y = v * 2 }").at("y")),
            "[10, 12]");
}

TEST_F(OneEngine, AWeightOutlastsAnInputOrOutputOfItsName) {
  Program first(engine, scaling("[2.0, 1.0]"));
  EXPECT_EQ(text_of(run_source(engine, "export fn f(w: f32[1]) -> (count) { count = w + 1 }",
                               {{"w", floats({1}, {8})}})
                        .at("count")),
            "[9]");
  EXPECT_EQ(result_of(first), 2);
  EXPECT_EQ(text_of(run_source(engine, "y = param([3.0, 4.0])\nexport fn f() -> (z) { z = y * 2 }").at("z")),
            "[6, 8]");
}

TEST_F(OneEngine, AnUnclearClashNamesTheOptionThatSettlesIt) {
  Program drawn(engine, scaling("randn([2])"));
  const Tape trained = scaling("[2.0, 1.0]");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"'w'", "`scope`"}, [&] { Program(engine, trained); }));
  Program apart(engine, trained, {}, {.scope = "teacher"});
  EXPECT_EQ(std::tuple(result_of(apart), apart.tensor_name("w")), std::tuple(2, "teacher/w"));
  const Program joined(engine, trained, {{"w", floats({2}, {4, 1})}}, {.scope = ""});
  EXPECT_EQ(result_of(drawn), 4);

  const Program second(engine, scaling("[100.0, 1.0]"));
  const Tape bare = scaling("zeros(2)", {.embed_weights = false});
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"2 models", "`scope`"}, [&] { Program(engine, bare); }));
  Program chosen(engine, bare, {}, {.scope = second.loaded()->claims.scope()});
  EXPECT_EQ(result_of(chosen), 100);
}

TEST_F(OneEngine, NewWeightsTakeThePlaceOfThoseOfADestroyedProgram) {
  for (const double value : {3, 4}) {
    Program program(engine, scaling("[2.0, 1.0]"), {{"w", floats({2}, {value, 1})}});
    EXPECT_EQ(engine.store().read("w").values()[0], value);
    EXPECT_EQ(engine.store().tensors().size(), 2U);
  }
}

}  // namespace
}  // namespace tape::test
