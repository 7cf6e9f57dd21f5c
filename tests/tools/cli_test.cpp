#include "tests/tools/tool.h"

namespace tape::test {
namespace {

TEST_P(Cli, RunPrintsOrWritesTheOutputs) {
  const Tool tool;
  EXPECT_EQ(tool.run("run f.tape -i x.csv" + on_device()).out, "y: f32[2] = [210, 480]\n");
  EXPECT_EQ(tool.json("run f.tape f -i x=x.csv" + on_device())["outputs"]["y"]["data"].dump(), "[210,480]");
  write_tensors(tool.folder / "w.npz", {{{"w", HostTensor::of(DType::F64, {2}, {1, 0})}}});
  EXPECT_EQ(tool.run("run f.tape -i x.csv --weights w.npz -o y.csv" + on_device()).out, "");
  EXPECT_EQ(tool.text("y.csv"), "y\n1\n3\n");
}

TEST_P(Cli, TrainsResumesAndPredicts) {
  const Tool tool;
  tool.write_data();
  const std::string train = "train mlp.tape -i data.npz --eval data.npz --batch 64" + on_device();
  const nlohmann::json report = tool.json(train + " --epochs 4 --checkpoint whole.safetensors");
  EXPECT_GT(report["eval"]["accuracy"], 0.99);
  EXPECT_LT(report["train"]["loss"], report["history"][0]["train"]["loss"]);
  EXPECT_NE(tool.run(train + " --epochs 1 --checkpoint parts.safetensors").err.find("samples/s"),
            std::string::npos);
  EXPECT_EQ(tool.json(train + " --epochs 4 --checkpoint parts.safetensors --resume")["history"].size(), 3U);
  EXPECT_TRUE(tool.text("parts.safetensors") == tool.text("whole.safetensors"));
  EXPECT_EQ(
      tool.run("run mlp.tape predict -i data.npz --weights whole.safetensors -o out.npz" + on_device()).code,
      0);
  EXPECT_EQ(text_of(read_tensors(tool.folder / "out.npz").tensors.at("label")),
            text_of(read_tensors(tool.folder / "labels.npy").tensors.at("")));
}

/// The net has convolutions, batch norms, dropout and a schedule. Each kill comes at another moment.
TEST_P(Cli, AKilledRunResumesToTheSameBits) {
  const Tool tool;
  tool.write_data();
  ASSERT_EQ(
      tool.run("compile " + model_path("cnn.tl") + " --set channels=4 --set hidden=16 -o cnn.tape").code, 0);
  const std::string train =
      "tape train cnn.tape -i data.npz --validation 0.1 --batch 64 --resume" + on_device();
  for (const char* moment : {"0.02; kill -KILL", "0.11; kill -TERM", "0.07; kill -KILL"}) {
    tool.shell(train +
               " --epochs 99999 --checkpoint c.safetensors >log & until [ -s log ] || ! kill -0 $!; do sleep "
               "0.01; done; sleep " +
               moment + " $!; wait $!; rm log");
  }
  const int epochs = std::stoi(read_tensors(tool.folder / "c.safetensors").metadata.at("tape.epoch")) + 1;
  const Outcome both = tool.shell(fmt::format(
      "for f in c d; do {} --epochs {} --checkpoint $f.safetensors; done; cmp c.safetensors d.safetensors",
      train, epochs));
  EXPECT_EQ(both.code, 0) << both.err;
}

TEST_P(Cli, VerifyPassesTheMlpAndCatchesAWrongExpectation) {
  const Tool tool;
  tool.write_data();
  EXPECT_EQ(tool.json("verify mlp.tl" + on_device())["checks"].back()["expected"], "reference");
  EXPECT_EQ(tool.json("verify mlp.tape" + on_device())["passed"], true);
  tool.folder.write("y.csv", "210\n481\n");
  const Outcome differs = tool.run("verify f.tape -i x.csv --expect y.csv" + on_device());
  EXPECT_EQ(differs.code, 1);
  EXPECT_NE(differs.out.find("at [1] it is 480, and 481 was expected"), std::string::npos) << differs.out;
  EXPECT_EQ(tool.run("verify f.tape -i x.csv --expect y.csv --atol 1" + on_device()).code, 0);
}

TEST_P(Cli, BenchReportsAMedian) {
  const nlohmann::json report = Tool().json("bench f.tape --dim n=3" + on_device());
  EXPECT_GT(report["median_us"], 0);
  EXPECT_EQ(report["dimensions"]["n"], 3);
}

TAPE_ON_EACH_DEVICE(Cli);

TEST(Tool, SourcesAndConfigsAreDecodedLikeTables) {
  const Tool tool;
  tool.folder.write("c.tl", "const size = 1 # Größe\nexport fn f() -> y { y = ones(size) }");
  tool.folder.write("c.json", R"({"size": 2.0})");
  EXPECT_EQ(tool.shell("for f in c.tl c.json; do iconv -f utf-8 -t utf-16 $f > w$f; done; "
                       "tape compile wc.tl --config wc.json -o c.tape && tape run c.tape")
                .out,
            "y: f32[2] = [1, 1]\n");
  EXPECT_NE(tool.shell("iconv -f utf-8 -t latin1 c.tl > l.tl; tape compile l.tl -o c.tape")
                .err.find("l.tl: line 1 is not valid UTF-8"),
            std::string::npos);
}

TEST(Tool, RunSaysWhenTheModelIsUntrained) {
  const Tool tool;
  tool.folder.write("r.tl", "w = param(randn([2]))\nexport fn f(x: f32[2, 2]) -> y { y = x @ w }");
  write_tensors(tool.folder / "w.npz", {{{"w", floats({2}, {1, 0})}}});
  EXPECT_NE(tool.shell("tape compile r.tl -o r.tape && tape run r.tape -i x.csv").err.find("random draws"),
            std::string::npos);
  EXPECT_EQ(tool.run("run r.tape -i x.csv --weights w.npz --device cpu").err, "");
}

TEST(Tool, BatchesSliceOnlyTheInputsThatHaveTheirDimension) {
  const Tool tool;
  tool.folder.write("near.tl", R"(dim n <= 8
    dim k <= 8
    export fn f(keys: f32[k], x: f32[n]) -> y { y = x + sum(keys) })");
  tool.folder.write("x.csv", "1\n2\n3\n4\n");
  EXPECT_EQ(
      tool.shell("tape compile near.tl -o near.tape && tape run near.tape -i keys=x.csv -i x.csv --batch 2")
          .out,
      "y: f32[4] = [11, 12, 13, 14]\n");
}

TEST(Tool, DisassemblyCanBeEditedAndAssembled) {
  const Tool tool;
  EXPECT_EQ(tool.shell("tape dis f.tape > f.txt && tape asm f.txt -o same.tape && cmp f.tape same.tape").code,
            0);
  EXPECT_EQ(tool.shell("sed 's/data \".*\"/value 1/' f.txt > g.txt && tape asm g.txt -o g.tape && tape run "
                       "g.tape -i x.csv")
                .out,
            "y: f32[2] = [3, 7.5]\n");
}

TEST(Tool, InspectAndDevicesDescribe) {
  const Tool tool;
  EXPECT_EQ(tool.json("inspect f.tape")["functions"][0]["signature"], "f(x: f32[n, 2]) -> (y: f32[n])");
  EXPECT_NE(tool.run("inspect f.tape").out.find("peak memory"), std::string::npos);
  EXPECT_NE(tool.shell(R"(cp f.tl 'a"b.tl' && tape compile 'a"b.tl' -o q.tape && tape inspect q.tape --dot)")
                .out.find(R"(a\"b.tl:3)"),
            std::string::npos);
  EXPECT_EQ(tool.json("devices").back()["id"], "cpu");
  EXPECT_TRUE(tool.run("run f.tape -i x.csv --trace").err.starts_with("device: "));
}

TEST(Tool, WarmPreparesEveryShapeThatThereIsTimeFor) {
  const Tool tool;
  tool.write_data();
  const std::string warm = "warm mlp.tape predict --device cpu --dim batch=9:40";
  EXPECT_EQ(tool.json(warm)["shapes"]["predict"], 32);
  EXPECT_EQ(tool.json(warm + " --seconds 0")["shapes"]["predict"], 18);
  EXPECT_NE(tool.run(warm + " --seconds 0").out.find("a larger --seconds"), std::string::npos);
}

TEST(Tool, AnInterruptWritesACheckpoint) {
  const Tool tool;
  tool.write_data();
  const std::string train = "tape train mlp.tape -i data.npz --batch 16 --device cpu --epochs ";
  EXPECT_EQ(tool.shell(train + "9999 --checkpoint c.safetensors & until [ -e c.safetensors ]; do sleep 0.05; "
                               "done; kill $!; wait $!")
                .code,
            130);
  const std::string epochs =
      std::to_string(std::stoi(read_tensors(tool.folder / "c.safetensors").metadata.at("tape.epoch")) + 1);
  EXPECT_EQ(tool.shell(train + epochs + " --checkpoint c.safetensors --resume && " + train + epochs +
                       " --checkpoint d.safetensors && cmp c.safetensors d.safetensors")
                .code,
            0);
}

TEST(Tool, EachMistakeGetsItsCauseAndExitCode) {
  const Tool tool;
  tool.folder.write("bad.tl", "export fn f( {}");
  tool.folder.write("wide.csv", "1,2,3\n");
  tool.folder.write("long.csv", "1,2\n1,2\n1,2\n1,2\n1,2\n");
  tool.folder.write("cut.tape", tool.text("f.tape").substr(0, 300));
  write_tensors(tool.folder / "other.npz", {{{"ww", floats({2}, {1, 2})}}});
  EXPECT_EQ(tool.run("compile f.tl --no-weights -o bare.tape").code, 0);
  const std::vector<std::tuple<std::string, int, std::string>> rows = {
      {"compile bad.tl -o out.tape", 2, "bad.tl:1:12: this '(' is never closed"},
      {"compile absent.tl -o out.tape", 2, "No such file"},
      {"compile f.tl -o f.tl", 2, "overwrite"},
      {"compile f.tl -o absent/out.tape", 2, "cannot write"},
      {"compile f.tl", 2, "--output"},
      {"run f.tape -i wide.csv", 2, "input 'x' of f has shape [1, 3], but must be [n, 2]"},
      {"run f.tape -i long.csv", 2, "--dim n=5"},
      {"run f.tape", 2, "the input 'x' is missing"},
      {"run f.tape -i xx=x.csv", 2, "did you mean 'x'"},
      {"run f.tape g", 2, "no function 'g'"},
      {"run f.tape -i x.csv -o out.txt", 2, ".safetensors, .npz, .npy or .csv"},
      {"run cut.tape -i x.csv", 2, "cut.tape: the tape is cut off"},
      {"run x.csv", 2, "not a tape"},
      {"run bare.tape -i x.csv", 2, "not supplied: w"},
      {"run bare.tape -i x.csv --weights other.npz", 2, "missing: w"},
      {"run f.tape -i x.csv --device gpu", 2, "'gpu' is not a device"},
      {"run f.tape -i x.csv --device cuda:99", 3, "cannot open cuda:99"},
      {"run f.tape -i x.csv >/dev/full", 2, "stdout"},
      {"train f.tape -i x.csv --batch 1 --epochs 1", 2, "no function 'train_step'"},
      {"frobnicate", 2, "frobnicate"},
  };
  for (const auto& [arguments, code, message] : rows) {
    const Outcome outcome = tool.run(arguments);
    EXPECT_EQ(outcome.code, code) << arguments;
    EXPECT_NE(outcome.err.find(message), std::string::npos) << arguments << "\n" << outcome.err;
    EXPECT_EQ(outcome.out, "") << arguments;
  }
  EXPECT_FALSE(std::filesystem::exists(tool.folder / "out.tape"));
}

}  // namespace
}  // namespace tape::test
