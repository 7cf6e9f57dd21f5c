// Sizes that a run computes: in the language, in the text form, and in the VM's stages.
#include "schema/text_form.h"
#include "tests/support/harness.h"
#include "vm/validation/validator.h"

namespace tape::test {
namespace {

using ComputedSizes = BackEndTest;

std::string shown(const HostTensor& tensor) { return to_string(tensor.shape()) + text_of(tensor); }

TEST_P(ComputedSizes, OneTapeGivesEachRunItsOwnShapes) {
  Program program(engine(), compile_source(R"(
    dim n <= 100
    export fn f(x: f32[n, 2]) -> (kept, rows, places, total) {
      kept, rows, places = x[x > 0] * x[x > 0], x[x[:, 0] > 0], nonzero(x > 2)
      total = mean(rows[rows > 2])
    })"));
  const auto result = [&](const std::vector<double>& x) {
    const NamedTensors outputs = program.run(0, {{"x", floats({std::ssize(x) / 2, 2}, x)}});
    return join(std::array{"kept", "rows", "places", "total"}, " ",
                [&](const char* name) { return shown(outputs.at(name)); });
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(result({1, -2, -3, 4, 5, 6}),
              "[4][1, 16, 25, 36] [2, 2][1, -2, 5, 6] [3, 2][1, 1, 2, 0, 2, 1] [][5.5]");
    EXPECT_EQ(result({-1, 0, 0, 0, 0, 0}), "[0][] [0, 2][] [0, 2][] [][nan]");
    EXPECT_EQ(result({3, 1}), "[2][9, 1] [1, 2][3, 1] [1, 2][0, 0] [][3]");
  }
}

TEST_P(ComputedSizes, GradientsPassThroughMasksAndUnique) {
  const NamedTensors outputs =
      run_source(engine(), R"(export fn f(x: f32[6]) -> (g, values, inverse, counts, y) {
    values, inverse, counts = unique(x, true, true)
    y = x
    y[x > 2] = x[x > 2] * 10
    y[x < 0] = 7
    g = grad(sum(x[x > 1] ** 2) + sum(values) * 100 + sum(y) * 1000, x)
  })",
                 {{"x", floats({6}, {3, 1, 3, -1, 2, 1})}});
  EXPECT_EQ(shown(outputs.at("values")), "[4][-1, 1, 2, 3]");
  EXPECT_EQ(text_of(outputs.at("inverse")) + text_of(outputs.at("counts")), "[3, 1, 3, 0, 2, 1][1, 2, 1, 2]");
  EXPECT_EQ(text_of(outputs.at("y")), "[30, 1, 30, 7, 2, 1]");
  EXPECT_EQ(text_of(outputs.at("g")), "[10106, 1100, 10006, 100, 1104, 1000]");
}

TEST_P(ComputedSizes, LoopsAndBranchesComputeSizesOfTheirOwn) {
  const NamedTensors outputs =
      run_source(engine(), R"(export fn f(x: f32[4], limit: i64) -> (total, g) {
    total, turn = tensor(0.0), 0
    while turn < limit {
      if turn != 1 { total += sum(x[x > turn]) * len(x[x > turn]) }
      turn += 1
    }
    sums = scan(fn(carry, item) { return carry + sum(x[x > item] * item), [] }, tensor(0.0), f32([1, 2]))[0]
    g = grad(sums, x)
  })",
                 {{"x", floats({4}, {1, 2, 3, 4})}, {"limit", HostTensor::of(DType::I64, {}, {5})}});
  EXPECT_EQ(text_of(outputs.at("total")) + text_of(outputs.at("g")), "[58][0, 1, 3, 3]");
}

TEST_P(ComputedSizes, ARunThatFailsChangesNoState) {
  Program program(engine(), compile_source(R"(
    runs = state(0)
    export fn f(x: f32[3], count: i64) -> (y) {
      runs += 1
      y = x[x > 0][0] + sum(ones(_computed_size(count, 5)))
    })"));
  const auto run = [&](const std::vector<double>& x, double count) {
    return text_of(
        program.run(0, {{"x", floats({3}, x)}, {"count", HostTensor::of(DType::I64, {}, {count})}}).at("y"));
  };
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"index 0 is out of range", "?1 = 0"}, [&] {
    run({0, 0, 0}, 1);
  }));
  EXPECT_TRUE(fails_with(ErrorCode::Fault, {"the computed size 6 is outside its bounds, 0 to 5"}, [&] {
    run({0, 2, 0}, 6);
  }));
  EXPECT_TRUE(fails_with(ErrorCode::Fault, {"the computed size -1"}, [&] { run({0, 2, 0}, -1); }));
  EXPECT_EQ(run({0, 2, 3}, 5), "[7]");
  EXPECT_EQ(text_of(engine().store().read("runs")), "[1]");
}

TEST_P(ComputedSizes, AMaskOfOneElementMaySelectNothing) {
  Program program(
      engine(),
      compile_source("dim 1 <= n <= 9\nexport fn f(x: f32[1, 2, n], m: bool[1]) -> (y) { y = x[m] }"));
  const auto result = [&](double truth) {
    return shown(
        program.run(0, {{"x", floats({1, 2, 1}, {3, 4})}, {"m", HostTensor::of(DType::Bool, {1}, {truth})}})
            .at("y"));
  };
  EXPECT_EQ(result(0), "[0, 2, 1][]");
  EXPECT_EQ(result(1), "[1, 2, 1][3, 4]");
}

TAPE_ON_EACH_BACK_END(ComputedSizes);

constexpr const char* kSelecting = "export fn f(x: f32[4]) -> (y) { y = exp(x)[x > 0] }";

TEST(Stages, ANewSizePreparesOnlyTheStagesThatHaveIt) {
  Engine engine(open_back_end("cpu"));
  const Program program(engine, compile_source(kSelecting));
  const auto stages = std::make_shared<StagedFunction>(engine, program.tape(), program.tape().functions[0]);
  Plan plan(engine, program.loaded(), 0, {kUnbound}, {nullptr, stages});
  const auto preparations_after = [&](const std::vector<double>& x) {
    engine.store().write("x", floats({4}, x));
    plan.launch();
    return stages->preparations();
  };
  EXPECT_EQ(preparations_after({1, 0, 0, 0}), 2);
  EXPECT_EQ(preparations_after({1, 1, 0, 0}), 3);
  EXPECT_EQ(preparations_after({0, 0, 0, 1}), 3);
}

TEST(Stages, TheTextFormKeepsBinds) {
  const std::string text = print_tape(compile_source(kSelecting));
  EXPECT_NE(text.find(" s0 from b"), std::string::npos) << text;
  EXPECT_EQ(print_tape(parse_tape(text, "f.txt")), text);
}

TEST(Stages, TheValidatorRefusesBindsThatAreOutOfPlace) {
  const auto refuses = [](const std::string& message, const std::function<void(Tape&, Bind&)>& change) {
    Tape tape = compile_source(kSelecting);
    for (Command& command : tape.functions[0].commands) {
      if (auto* bind = std::get_if<Bind>(&command.operation)) {
        change(tape, *bind);
        command.accesses = accesses_of(command.operation);
      }
    }
    return fails_with(ErrorCode::BadTape, {message}, [&] { validate(tape); });
  };
  EXPECT_TRUE(refuses("there is no symbol 9", [](Tape&, Bind& bind) { bind.symbol = 9; }));
  EXPECT_TRUE(refuses("must hold one i64",
                      [](Tape& tape, Bind& bind) { bind.source = tape.functions[0].inputs[0]; }));
  EXPECT_TRUE(refuses("which its inputs or the ranks decide", [](Tape& tape, Bind&) {
    tape.buffers[tape.functions[0].inputs[0]].shape = {Size::symbol(0, tape.symbols[0])};
  }));
}

TEST(Stages, MisusedMasksAreRefused) {
  const auto refuses = [](const std::string& source, const std::string& message) {
    return fails_with(ErrorCode::BadSource, {message}, [&] { compile_source(source); });
  };
  EXPECT_TRUE(refuses("export fn f(x: f32[4], m: bool[3]) -> (y) { y = x[m] }",
                      "the mask has the size 3 along axis 0"));
  EXPECT_TRUE(refuses("export fn f(x: f32[4]) -> (y) { y = x[x > 0] + x[x > 1] }", "?2"));
  EXPECT_TRUE(refuses("w = nonzero(ones(3))", "belongs in an exported function"));
}

}  // namespace
}  // namespace tape::test
