// Running a source without compiling it first, with values on the command line.
#include "tests/tools/tool.h"

namespace tape::test {
namespace {

TEST(SourceOnTheCommandLine, RunsWithValuesAndPrintsToStderr) {
  const Tool tool;
  tool.folder.write("g.tl", R"(const how = none
    dim n <= 2
    export fn g(x: f32[1, n], count: u8, flip: bool) -> y {
      print(how, x.shape)
      print("count is", count)
      y = x[0] * count * (-1 if flip else 1)
    })");
  const std::string run =
      "run g.tl --device cpu --set how=sum --dim n=3 -i flip=true -i 'x=[1, -2.5e0,inf]' -i count=";
  const Outcome outcome = tool.run(run + "2");
  EXPECT_EQ(outcome.out, "y: f32[3] = [-2, 5, -inf]\n");
  EXPECT_EQ(outcome.err, "sum [1, n]\ncount is 2\n");
  tool.folder.write("3", "4\n");
  EXPECT_NE(tool.run(run + "3").err.find("count is 4"), std::string::npos) << "a file comes first";
  EXPECT_EQ(tool.run("verify g.tl --device cpu --const count=2").code, 0);
  EXPECT_EQ(tool.run("inspect g.tl --set how=1").code, 0);
}

TEST(SourceOnTheCommandLine, TakesWeights) {
  const Tool tool;
  write_tensors(tool.folder / "w.safetensors", {{{"w", floats({2}, {1, 2})}}});
  EXPECT_EQ(tool.run("run f.tl --device cpu -i x=[3,4] --weights w.safetensors").out, "y: f32[1] = [11]\n");
}

TEST(SourceOnTheCommandLine, VerifiesAGradientThatIsAddedToNoPlace) {
  const Tool tool;
  tool.folder.write("g.tl", R"(export fn g(x: f16[1, 0], k: i8[1, 1]) -> y {
      y = grad(sum(tanh(_threshold(take_along_axis(x, argsort(x, 0), 0), k))), x) + x
    })");
  EXPECT_EQ(tool.run("verify g.tl --device cpu").code, 0);
}

TEST(SourceOnTheCommandLine, EachMistakeIsNamed) {
  const Tool tool;
  tool.folder.write("m.pt", std::string("PK\x03\x04") + std::string(26, 'x') + "m/data.pkl");
  tool.folder.write("old.pth", "\x80\x02...");
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"run f.tl -i x=[[1,2],[3]]", "differ in length"},
      {"run f.tl -i x=[1,two]", "expected a number, found \"two]\""},
      {"run f.tl -i x=[1,", "quote a list that has spaces"},
      {"run f.tl -i x=[1,2]]", "follows the end"},
      {"run f.tl -i x=[[[[[[[[[1]]]]]]]]]", "at most 8 axes"},
      {"run f.tl -i x=[1,2,3]", "must be [n, 2]"},
      {"run f.tl -i z=1", "no input 'z'"},
      {"run f.tl -i x=five", "five"},
      {"run f.tape --set k=1", "apply to a source"},
      {"bench f.tl --set k=1", "no const 'k'"},
      {"run m.pt", "tapevm.from_torch"},
      {"run f.tl --weights old.pth", "safetensors.torch"}};
  for (const auto& [arguments, cause] : rows) {
    const Outcome outcome = tool.run(arguments + " --device cpu");
    EXPECT_EQ(outcome.code, 2) << arguments;
    EXPECT_NE(outcome.err.find(cause), std::string::npos) << outcome.err;
  }
}

}  // namespace
}  // namespace tape::test
