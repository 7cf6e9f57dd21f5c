// Tapes written by hand, for what the compiler does not emit and for what it must never emit.
#include <thread>

#include "schema/tape_file.h"
#include "schema/text_form.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

/// Gives the steps that Collatz's rule takes to reach 1. `half` is a call, in a branch, in a loop.
constexpr std::string_view kCollatz = R"(tape 1
buffer whole input "whole" i64[]
buffer part output "part" i64[]
buffer start input "start" i64[]
buffer steps output "steps" i64[]
buffer value temporary i64[]
buffer next temporary i64[]
buffer more temporary bool[]
buffer even temporary bool[]
function "half" (whole) -> (part) {
  kernel outer [] { a = load i64 whole[]  two = constant i64 2  b = quotient i64 (a, two)  store i64 (b) part[] }
}
function "count" (start) -> (steps) {
  kernel outer [] {
    a = load i64 start[]  one = constant i64 1  zero = constant i64 0  go = not_equal bool (a, one)
    store i64 (a) value[]  store i64 (zero) steps[]  store bool (go) more[]
  }
  while more {
    kernel outer [] { a = load i64 value[]  one = constant i64 1  bit = bitwise_and i64 (a, one)  e = not_equal bool (bit, one)  store bool (e) even[] }
    if even { call "half" (value) -> (next) } else {
      kernel outer [] { a = load i64 value[]  three = constant i64 3  one = constant i64 1  b = multiply i64 (a, three)  c = add i64 (b, one)  store i64 (c) next[] }
    }
    kernel outer [] {
      a = load i64 next[]  n = load i64 steps[]  one = constant i64 1  m = add i64 (n, one)  go = not_equal bool (a, one)
      store i64 (a) value[]  store i64 (m) steps[]  store bool (go) more[]
    }
  }
})";

/// Looks up rows of a table, and writes the first of them into a row of state.
constexpr std::string_view kIndexed = R"(tape 1
buffer table input "table" f32[3, 4]
buffer rows input "rows" i32[2]
buffer found output "found" f32[2, 4]
buffer cache state "cache" f32[3, 4] value 0
function "f" (table, rows) -> (found) {
  kernel outer [2, 4] { row = load i32 rows[2, 1] strides [1, 0]  a = load f32 (row) table[1, 4, 3] strides [0, 1, 4]  store f32 (a) found[2, 4] }
  kernel outer [4] { row = load i32 rows[1] offset 1  a = load f32 found[4]  store f32 (a, row) cache[4, 3] strides [1, 4] }
})";

constexpr std::string_view kProduct = R"(tape 1
buffer x input "x" f32[2, 2]
buffer y output "y" f32[2, 2]
buffer doubled temporary f32[4]
buffer raw temporary f32[4]
function "f" (x) -> (y) {
  matmul {
    prologue outer [4] { a = load f32 x[4]  b = add f32 (a, a)  store f32 (b) doubled[4] }
    left doubled[1, 2, 2]
    right x[1, 2, 2] strides [0, -2, -1] offset 3
    product raw[1, 2, 2] strides [0, 1, 2]
    epilogue outer [4] { a = load f32 raw[4]  b = negative f32 (a)  store f32 (b) y[4] }
  }
})";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  return result.replace(result.find(from), from.size(), to);
}

class HandWritten : public BackEndTest {};

TEST_P(HandWritten, LoopsBranchesAndCalls) {
  Program program(engine(), decode_tape(encode_tape(parse_tape(kCollatz))));
  for (const auto& [start, steps] :
       {std::pair(1.0, "[0]"), std::pair(27.0, "[111]"), std::pair(6.0, "[8]")}) {
    EXPECT_EQ(text_of(run_poisoned(engine(), program, {{"start", HostTensor::of(DType::I64, {}, {start})}}, 1)
                          .at("steps")),
              steps);
  }
}

TEST_P(HandWritten, AnEndlessLoopCanBeCancelled) {
  Program program(engine(), parse_tape(kCollatz));
  const std::jthread canceller([&] { engine().cancel(); });
  EXPECT_TRUE(fails_with(ErrorCode::Cancelled, {"cancelled"}, [&] {
    program.run(1, {{"start", HostTensor(DType::I64, {})}});
  }));
  EXPECT_EQ(text_of(program.run(1, {{"start", HostTensor::of(DType::I64, {}, {2})}}).at("steps")), "[1]");
}

TEST_P(HandWritten, SubscriptsOutOfRangeTouchNothing) {
  Program program(engine(), parse_tape(kIndexed));
  const auto found = [&](const std::vector<double>& rows) {
    const NamedTensors inputs = {{"table", floats({3, 4}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})},
                                 {"rows", HostTensor::of(DType::I32, {2}, rows)}};
    return text_of(run_poisoned(engine(), program, inputs).at("found"));
  };
  EXPECT_EQ(found({2, 1}), "[8, 9, 10, 11, 4, 5, 6, 7]");
  EXPECT_EQ(found({1, 3}), "[4, 5, 6, 7, 0, 0, 0, 0]");
  EXPECT_EQ(found({2147483647, -1}), "[0, 0, 0, 0, 0, 0, 0, 0]");
  EXPECT_EQ(text_of(engine().store().read("cache")), "[0, 0, 0, 0, 8, 9, 10, 11, 0, 0, 0, 0]");
}

TEST_P(HandWritten, AMatmulTakesAnyStridesAndBothParts) {
  Program program(engine(), parse_tape(kProduct));
  EXPECT_EQ(text_of(run_poisoned(engine(), program, {{"x", floats({2, 2}, {1, 2, 3, 4})}}).at("y")),
            "[-16, -40, -10, -26]");
}

TAPE_ON_EACH_BACK_END(HandWritten);

TEST(TextForm, PrintsWhatItParses) {
  const Tape compiled = compile_source(
      "dim n <= 9\ns = state(randn(2, dtype = f16))\nc = tensor([[1, 2], [3, -4]])\n"
      "export fn f(x: bf16[n, 2]) -> (y, z) { y = pad(x[1::2] * 0.1 - inf, [(1, n), (0, 0)])[0]; z = c.T; s "
      "*= 2 }");
  for (const Tape& tape : {parse_tape(kCollatz), parse_tape(kIndexed), parse_tape(kProduct), compiled,
                           compile_source(std::string(mlp_source()))}) {
    EXPECT_EQ(print_tape(decode_tape(encode_tape(parse_tape(print_tape(tape))))), print_tape(tape));
  }
}

TEST(TextForm, KeepsAnyName) {
  Tape tape = parse_tape(kIndexed);
  tape.buffers[0].name = std::string("a\"b\\\n#}\0é", 10);
  EXPECT_EQ(parse_tape(print_tape(tape)).buffers[0].name, tape.buffers[0].name);
}

TEST(TextForm, AnyLineEndClosesAComment) {
  for (const std::string comment : {"# one\n", "# one\r\n", "# one\r"}) {
    std::string text = comment + std::string(kIndexed);
    std::ranges::replace(text, '\n', comment.back());
    EXPECT_EQ(print_tape(parse_tape(text)), print_tape(parse_tape(kIndexed)));
  }
}

TEST(TextForm, ErrorsGiveThePlace) {
  EXPECT_TRUE(fails_with(ErrorCode::BadTape, {"t.txt:7:", "an opcode", "\"lod\""},
                         [] { parse_tape(replaced(kIndexed, "load", "lod"), "t.txt"); }));
}

TEST(Validator, RefusesEachBrokenRule) {
  struct Row {
    std::string_view tape, from, to, message;
  };
  const std::vector<Row> rows = {
      {kIndexed, "found[2, 4] }", "table[2, 4] }", "different views"},
      {kIndexed, "cache[4, 3]", "table[4, 3]", "read-only"},
      {kIndexed, "load f32 (row)", "load f32", "one subscript"},
      {kIndexed, "a = load f32 found", "a = load f64 found", "must be the buffer's"},
      {kIndexed, "found[2, 4] }", "found[2, 1] }", "does not move"},
      {kIndexed, "found[2, 4] }", "found[2, 4] strides [2, 1] }", "overlaps itself"},
      {kIndexed, "found[2, 4] }", "found[2, 3] }", "axis 1 of an operand"},
      {kIndexed, "[1, 4, 3]", "[1, 4, 4]", "leaves buffer 0"},
      {kIndexed, "[0, 1, 4]", "[0, 1, 4611686018427387904]", "leaves buffer 0"},
      {kIndexed, "offset 1", "offset -1", "leaves buffer 1"},
      {kIndexed, "outer [4]", "outer [] inner [4]", "exactly when"},
      {kIndexed, "\"cache\"", "\"rows\"", "two tensors are named 'rows'"},
      {kIndexed, "(table, rows)", "(table)", "another function"},
      {kIndexed, "store f32 (a) found[2, 4]", "", "nothing writes the output"},
      {kProduct, "left doubled[1, 2, 2]", "left doubled[1, 2, 1]", "do not agree"},
      {kProduct, "product raw", "product doubled", "must not be an operand"},
      {kProduct, "product raw", "product y", "must be a temporary"},
      {kProduct, "add f32 (a, a)", "bitwise_or f32 (a, a)", "does not take (f32, f32)"},
      {kCollatz, "while more", "while value", "one bool"},
      {kCollatz, "(value) -> (next)", "(value) -> (value)", "passed twice"},
      {kCollatz, "(value) -> (next)", "(more) -> (next)", "passes bool[]"},
  };
  for (const Row& row : rows) {
    Engine engine(open_back_end("cpu"));
    EXPECT_TRUE(fails_with(ErrorCode::BadTape, {std::string(row.message)}, [&] {
      const Program program(engine, parse_tape(replaced(row.tape, row.from, row.to)));
      PreparedFunction(engine, program.tape(), 0, {});
    })) << row.to;
  }
}

TEST(Validator, RecomputesReadAndWriteSets) {
  Tape tape = parse_tape(kIndexed);
  tape.functions[0].commands[1].accesses.writes.clear();
  Engine engine(open_back_end("cpu"));
  EXPECT_TRUE(
      fails_with(ErrorCode::BadTape, {"command 1", "read and write sets"}, [&] { Program(engine, tape); }));
}

}  // namespace
}  // namespace tape::test
