#include "compiler/frontends/front_end.h"
#include "compiler/frontends/tl/builtins.h"
#include "compiler/library/library.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

using compiler::SourceOptions;

std::string result_of(const compiler::Model& model) {
  Engine engine(open_back_end("cpu"));
  return text_of(Program(engine, compiler::compile(model)).run(0, {}).at("y"));
}

std::string result_of(const std::string& source, const SourceOptions& options = {}) {
  return result_of(compiler::trace_source("test.tl", source, options));
}

std::string variables_of(const std::string& source) {
  return join(compiler::trace_source("test.tl", source + "\nexport fn f() {}").variables, " ",
              [](const Buffer& each) { return each.name; });
}

TEST(Language, TheIntroductoryProgramRuns) {
  Engine engine(open_back_end("cpu"));
  const NamedTensors outputs =
      run_source(engine, R"(
    dim n <= 4096                       # symbolic, with a bound

    fn twice(x) {                       # generic in type and shape
      return x + x
    }

    export fn main(x: f32[n, 8], w: f32[8, 4]) -> (p: f32[n, 4], dw: f32[8, 4]) {
      h = tanh(x @ w)
      p = softmax(twice(h) * 0.5, axis = -1)
      dw = grad(sum(h * h), w)
    })",
                 {{"x", HostTensor(DType::F32, {1, 8})}, {"w", HostTensor(DType::F32, {8, 4})}});
  EXPECT_EQ(text_of(outputs.at("p")), "[0.25, 0.25, 0.25, 0.25]");
  EXPECT_EQ(outputs.at("dw").shape(), (Shape{8, 4}));
}

TEST(Language, TheReferenceDeclaresEachBuiltinAsItIs) {
  const std::string declared(compiler::library_source("builtins"));
  std::ptrdiff_t count = 0;
  for (const compiler::Builtin& builtin : compiler::builtins()) {
    // The library wraps `pad`, and documents that.
    if (!builtin.name.starts_with('_') && builtin.name != "pad") {
      const std::string line = fmt::format("\nfn {}({}) {{}}", builtin.name, builtin.parameters);
      EXPECT_NE(declared.find(line), std::string::npos) << line;
      ++count;
    }
  }
  for (std::size_t at = 0; (at = declared.find("\nfn ", at + 1)) != std::string::npos;) {
    --count;
  }
  EXPECT_EQ(count, 0);
}

TEST(Language, PrintShowsShapesWhileCompiling) {
  std::string printed;
  compiler::trace_source("test.tl",
                         "dim n <= 4\nprint(ones(2), 1 / 2)\nexport fn f(x: f32[n, 3]) { print('x', x.shape, "
                         "x.dtype); print(x) }",
                         {.print = [&](const std::string& line) { printed += line + "|"; }});
  EXPECT_EQ(printed, "f32[2] 0.5|x [n, 3] f32|");
}

TEST(Language, ASettingNeedsNoQuotes) {
  const std::vector<std::array<std::string, 3>> rows = {{"'a'", "mean", "'mean'"},
                                                        {"'a'", "'x y'", "'x y'"},
                                                        {"none", "mean", "'mean'"},
                                                        {"none", "dir/a-b.c", "'dir/a-b.c'"},
                                                        {"none", "-2", "-2"},
                                                        {"none", ".5", "0.5"},
                                                        {"none", "f16", "f16"},
                                                        {"none", "pi/2", "pi / 2"},
                                                        {"[]", "[sum,b,true,2]", "['sum', 'b', true, 2]"},
                                                        {"relu", "gelu", "gelu"}};
  for (const auto& [declared, given, meant] : rows) {
    const std::string source =
        fmt::format("const c = {}\nexport fn f() -> y {{ y = c == {} }}", declared, meant);
    EXPECT_EQ(result_of(source, {.settings = {{"c", given}}}), "[true]") << given;
  }
}

TEST(Language, ATopLevelBranchChoosesAmongDeclarations) {
  const std::string source =
      "const k = 1\nif k > 1 { export fn f() -> y { y = 5 } } else { import nn; export fn f() -> y { y = 6 } "
      "}";
  EXPECT_EQ(result_of(source) + result_of(source, {.settings = {{"k", "2"}}}), "[6][5]");
}

TEST(Language, AJumpOrAnEffectInTheWrongPlaceIsNamed) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"export fn f() { break }", "'break' belongs in a loop"},
      {"for i in [1] { fn g() { continue } }", "'continue' belongs in a loop"},
      {"assert ones(1) > 0", "belongs in an exported function"},
      {"export fn f(x: f32[2]) { assert x }", "a condition holds bools"},
      {"export fn f(x: f32[2]) -> y { y = x > 0 and x < 1 }", "a condition is one bool"},
      {"export fn f(x: f32) -> y { y = custom_gradient(exp, fn(g, y, x) { print(g); return g }, x) }",
       "a backward function cannot print"}};
  for (const auto& row : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadSource, {row.second}, [&] { result_of(row.first); }));
  }
}

TEST(Language, StatementsAndExpressions) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"y = [1 + 2 * 3, -2 ** 2, 2 ** 3 ** 2, -7 // 2, -7 % 2, 1 << 2 + 1, 1_000]",
       "[7, -4, 512, -4, 1, 8, 1000]"},
      {"y = [1 / 2, 2 ** -1, sqrt(4), max(1, 2.5), .5e1]", "[0.5, 0.5, 2, 2.5, 5]"},
      {"y = [not 1 < 2 or true, 2 in [1, 2], [1, 2] == [1, 2], f32 != f16, 'a' == \"a\", 1 == none]",
       "[true, true, true, true, true, false]"},
      {"y = 0\nfor i, v in enumerate([5, 7]) { y += i * v + 1 }", "[9]"},
      {"y = avg_pool2d(ones(1, 1, 4, 4), 3, 2, 1, ceil_mode = true)[0, 0, -1] * 6", "[2, 3, 1.5]"},
      {"y = einsum('i,i', [tensor([1, 2]), tensor([3, 4])])", "[11]"},
      {"y = [i * i for i in range(6) if i % 2 == 1] + [0] * 2", "[1, 9, 25, 0, 0]"},
      {"a, (b, c) = 1, (2, 3)\nif a > b { y = 1 }\nelse if a > c { y = 2 } else { y = c }", "[3]"},
      {"fn f(n) { return 1 if n == 0 else n * f(n - 1) }\ny = f(5)", "[120]"},
      {"fn f(a, *rest, scale = 2) -> (p, q) { p = a * scale; q = len(rest) }\ny = f(1, 0, 0) + f(scale = 3, "
       "a = 2)",
       "[2, 2, 6, 0]"},
      {"k = 3\nadd = fn(x) { return x + k }\ny = add(\n  1,\n) *\n  2", "[8]"},
      {"x = ones(2, 3)\ny = x.shape + [x.ndim, x.size, len(x)] + x.sum(dim = 0, keepdim = true).shape",
       "[2, 3, 2, 6, 2, 1, 3]"},
      {"y = [(f16(1) * 2.5).dtype == f16, (i32(1) * 2.5).dtype == f32, (u8(1) + i8(1)).dtype == i16, (f16(1) "
       "+ bf16(1)).dtype == f32]",
       "[true, true, true, true]"},
      {"return 4", "[4]"},
  };
  for (const auto& [body, expected] : rows) {
    EXPECT_EQ(result_of("export fn f() -> y {\n" + body + "\n}"), expected) << body;
  }
}

TEST(Language, AcceptsAByteOrderMarkAnyLineEndAndTabs) {
  EXPECT_EQ(result_of("# one\rexport fn f() -> y {\r  x = 1 # two\r  y = x + 2\r}\r"), "[3]");
  EXPECT_EQ(result_of("\xef\xbb\xbf# é\r\nexport fn f() -> y {\r\n\ty = 1 +\r\n\t\t2\r\n}\r\n"), "[3]");
}

TEST(Language, TensorsAreNamedByTheirPaths) {
  EXPECT_EQ(variables_of("import nn; import optim\nmodule Net { layers = [nn.Linear(2, 2, bias = i == 0) for "
                         "i in range(2)]; tied = layers[0].weight }\n"
                         "net = Net()\nhead = nn.RMSNorm(2)\nopt = optim.SGD(head, momentum = 0.9)"),
            "random.seed layers.0.weight layers.0.bias layers.1.weight head.weight opt.lr opt.steps "
            "opt.momentum_buffer.head.weight");
}

TEST(Language, FirstValuesBecomeFills) {
  const Tape tape = compile_source(
      "a = param(uniform([5], -3, 1)); b = param(1 - randn(2) / 4); c = state(full([9999], 2, i8))\n"
      "d = state(arange(5000) * 2)\nexport fn f() {}");
  const auto fill = [&](int index) { return tape.buffers.at(index).fill; };
  EXPECT_EQ(std::tuple(fill(0).kind, fill(0).scale, fill(0).shift, fill(0).position),
            std::tuple(FillKind::Uniform, 4, -3, 0));
  EXPECT_EQ(std::tuple(fill(1).kind, fill(1).scale, fill(1).shift, fill(1).position),
            std::tuple(FillKind::Normal, -0.25, 1, 8));
  EXPECT_EQ(std::tuple(fill(2).kind, fill(2).value), std::tuple(FillKind::Value, 2));
  EXPECT_EQ(fill(3).data.values().at(4999), 9998);
}

TEST(Language, DropoutFollowsTheExportedFunction) {
  Engine engine(open_back_end("cpu"));
  Program program(
      engine,
      compile_source(
          "import nn\ndrop = nn.Dropout(0.75)\nfn summary() { x = drop(ones(40000)); return [mean(x == 0), "
          "max(x)] }\n"
          "export fn train_step() -> y { y = summary() }\nexport fn evaluate() -> y { y = summary() }"));
  const std::vector<double> trained = program.run(0, {}).at("y").values();
  EXPECT_NEAR(trained[0], 0.75, 0.01);
  EXPECT_EQ(trained[1], 4);
  EXPECT_EQ(text_of(program.run(1, {}).at("y")), "[0, 1]");
}

TEST(Language, SettingsOverrideConstants) {
  const std::string source =
      "const a = 1; const b = 0.5; const t = f32; const s = 'x'\nexport fn f() -> y { y = [a, b, t == bf16, "
      "s == 'z z'] }";
  EXPECT_EQ(result_of(source), "[1, 0.5, 0, 0]");
  EXPECT_EQ(result_of(source,
                      {{{"a", "2 * 3"}, {"s", "z z"}}, R"({"a": 9, "b": 2, "t": "bfloat16", "other": {}})"}),
            "[6, 2, 1, 1]");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"no const 'aa'", "did you mean 'a'"}, [&] {
    result_of(source, {{{"aa", "2"}}});
  }));
  EXPECT_TRUE(fails_with(ErrorCode::BadSource, {"const a", "the number 2.5"}, [&] {
    result_of(source, {{{"a", "2.5"}}});
  }));
  EXPECT_TRUE(
      fails_with(ErrorCode::BadInput, {"not a JSON object"}, [&] { result_of(source, {.config = "[1]"}); }));
}

TEST(Language, AConstantInputFixesItsDimensions) {
  EXPECT_EQ(result_of("dim n <= 9\nexport fn f(x: f32[n]) -> (y: f32[n]) { y = x * n }",
                      {.constant_inputs = {{"x", floats({2}, {1, 2})}}}),
            "[2, 4]");
}

TEST(Language, ImportsAreFoundBesideTheFile) {
  const TemporaryFolder folder;
  folder.write("parts.tl", "const k = 2\nexport fn scaled(x: f32) -> y { y = x * k }");
  folder.write("loop.tl", "import loop");
  const std::string main = folder.write(
      "main.tl",
      "import parts\nimport \"parts.tl\" as same\nexport fn f() -> y { y = parts.scaled(same.k) }");
  EXPECT_EQ(result_of(compiler::trace_file(main, {{{"k", "3"}}})), "[9]");
  EXPECT_TRUE(fails_with(ErrorCode::BadSource, {"imports itself"},
                         [&] { compiler::trace_file(folder / "loop.tl"); }));
}

TEST(Errors, ShowTheLineTheShapesAndTheCalls) {
  EXPECT_TRUE(
      fails_with(ErrorCode::BadSource,
                 {"test.tl:3:20: @: cannot multiply f32[2, 8] by f32[4, 3]: the inner sizes 8 and 4 differ\n"
                  "    fn net(x) { return fc(x) }\n"
                  "                       ^\n"
                  "  inside forward, at <nn>:",
                  "inside linear, at <layers>:", "in net, called at test.tl:4:38"},
                 [] {
                   result_of(
                       "import nn\nfc = nn.Linear(4, 3)\nfn net(x) { return fc(x) }\nexport fn f(x: f32[2, "
                       "8]) -> y { y = net(x) }");
                 }));
}

TEST(Errors, NameTheCause) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"y = sofmax(x)", "3:5: 'sofmax' is not defined; did you mean 'softmax'?"},
      {"y = x.resahpe(4)", "did you mean 'reshape'?"},
      {"y = sum(x, axs = 0)", "did you mean 'axis'?"},
      {"y = nn.Linear(1, 1)", "add `import nn`"},
      {"y = x + ones(3)", "cannot broadcast f32[n, 4] with f32[3]"},
      {"y = x.reshape(4)", "cannot reshape f32[n, 4] to [4]"},
      {"y = x[:, 4]", "index 4 is out of range for size 4"},
      {"y = sum(x, 2)", "axis 2 is out of range for rank 2"},
      {"y = grad(x, x)", "take its sum or mean"},
      {"y = u8(x) + 300", "300 does not fit u8"},
      {"y = x & x", "does not take (f32, f32)"},
      {"y = [[1], [2, 3]]", "differ in length"},
      {"y = ones(m)", "no input gives the dimension 'm'"},
      {"y = param(x)", "at the top level"},
      {"s = x", "'s' is f32[2], and cannot be assigned f32[n, 4]"},
      {"sum(x).T = 1", "can be assigned"},
      {"if x > 0 { y = x }", "a condition is one bool, not bool[n, 4]"},
      {"if sum(x) > 0 { y = x }", "the output 'y' is never assigned"},
      {"y = x if sum(x) > 0 else x.T", "one branch gives f32[n, 4], and the other f32[4, n]"},
      {"if sum(x) > 0 { return x }", "each way through this block must"},
      {"y = 0\nwhile sum(x) > y { y += sum(x) }", "i64[] and f32[] differ"},
      {"y = [x]\nwhile sum(x) > 0 { y += [x] }", "must keep its form"},
      {"y = x\nwhile sum(y) > 0 { y /= 2 }\ny = grad(sum(y), x)", "use scan"},
      {"while true { y = x }", "steps"},
      {"y = x[x]", "indices must be integers"},
      {"y = einsum('ij,ij->k', x, x)", "each letter of the result"},
      {"y = einsum('ij,ji', x, x)", "has the sizes"},
      {"y = conv2d(ones(1, 3, 8, 8), ones(4, 2, 3, 3))", "the input has 3 channels"},
      {"y = conv2d(ones(1, 3, 2, 2), ones(4, 3, 3, 3))", "does not fit"},
      {"y = scaled_dot_product_attention(x, ones(3, 5), ones(3, 5))", "do not agree"},
      {"y = scan(fn(c, item) { return c }, 0, x)", "(carry, y)"},
      {"assert x.ndim == 1, 'rank ' + x.ndim", "rank 2"},
      {"z = x", "the output 'y' is never assigned"},
      {"y = (x", "3:5: this '(' is not closed"},
      {"y = x +* 2", "3:8: expected a value, found '*'"},
      {"y = x $ 2", "'$' has no meaning"},
      {"y = 1e", "'1e' is not a number"},
      {"y = 0 < x < 1", "do not chain"},
      {"y = x\n  - 1", "this value is not used"},
      {"fn g() { return g() }\ny = g()", "nested too deeply"},
      {"y = " + std::string(5000, '(') + "x" + std::string(5000, ')'), "nested more than"},
      {"y = range(1 << 40)", "at most"},
      {"y = ones(1 << 40, 1 << 40)", "too many elements"},
  };
  for (const auto& [body, message] : rows) {
    const std::string source =
        "dim n <= 9; dim m <= 9; s = state(zeros(2))\nexport fn f(x: f32[n, 4]) -> y {\n" + body + "\n}";
    EXPECT_TRUE(fails_with(ErrorCode::BadSource, {"test.tl:", message}, [&] { result_of(source); }));
  }
  EXPECT_TRUE(fails_with(ErrorCode::BadSource, {"'y' is declared f32[2], but is f32[]"},
                         [] { result_of("export fn f() -> (y: f32[2]) { y = 1 }"); }));
  EXPECT_TRUE(fails_with(ErrorCode::BadSource, {"no `export fn`"}, [] { result_of(""); }));
}

TEST(Errors, AnEmptyImageIsNotPooled) {
  EXPECT_TRUE(fails_with(ErrorCode::BadSource, {"height and a width"}, [] {
    compile_source("export fn f(x: f32[1, 1, 3, 0]) -> y { y = max_pool2d(x, 2, 1, 1) }");
  }));
}

TEST(Errors, AConditionOnASymbolIsCheckedWhenPreparing) {
  Engine engine(open_back_end("cpu"));
  EXPECT_TRUE(
      fails_with(ErrorCode::BadInput, {"test.tl:2:", "index 2 is out of range for size n, with n = 2"}, [&] {
        run_source(engine, "dim n <= 9\nexport fn f(x: f32[3, n]) -> y { y = x[0, 2] }",
                   {{"x", HostTensor(DType::F32, {3, 2})}});
      }));
}

}  // namespace
}  // namespace tape::test
