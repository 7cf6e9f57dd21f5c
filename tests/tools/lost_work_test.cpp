// No command loses a file or a trained model.
#include "tests/tools/tool.h"

namespace tape::test {
namespace {

/// Fits y = 2 x, in one step an epoch.
struct Fitting : Tool {
  Fitting() {
    folder.write("net.tl", "import nn\nfc = nn.Linear(1, 1)");
    folder.write("fit.tl", R"(import net
      import optim
      const lr = 0.1
      dim n <= 64
      opt = optim.Adam(net.fc, lr)
      export fn evaluate(x: f32[n, 1], y: f32[n, 1]) -> (loss) { loss = l1_loss(net.fc(x), y) }
      export fn train_step(x: f32[n, 1], y: f32[n, 1]) -> (loss) {
        loss = evaluate(x, y)
        opt.step(grad(loss, net.fc))
      })");
    write_tensors(folder / "d.npz", {{{"x", floats({3, 1}, {1, 2, 3})}, {"y", floats({3, 1}, {2, 4, 6})}}});
    EXPECT_EQ(run("compile fit.tl -o fit.tape").code, 0);
    EXPECT_EQ(run(train + "--epochs 5 --eval d.npz --checkpoint c.safetensors --best b.safetensors").code, 0);
  }

  void expect_refused(const std::string& arguments, const std::string& cause, const std::string& kept) const {
    const std::string before = text(kept);
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.code, 2) << arguments;
    EXPECT_NE(outcome.err.find(cause), std::string::npos) << arguments << "\n" << outcome.err;
    EXPECT_TRUE(text(kept) == before) << arguments;
  }

  std::string train = "train fit.tape --device cpu -i d.npz --batch 3 ";
};

TEST(LostWork, ACheckpointIsReplacedOnlyByItsOwnRunOrWithOverwrite) {
  const Fitting tool;
  const std::string train = tool.train + "--epochs 7 --eval d.npz ";
  tool.expect_refused(train + "--checkpoint c.safetensors", "--overwrite", "c.safetensors");
  tool.expect_refused(train + "--best b.safetensors", "--overwrite", "b.safetensors");
  tool.expect_refused(train + "--checkpoint new.safetensors --resume --best b.safetensors", "--overwrite",
                      "b.safetensors");
  tool.expect_refused("run f.tape -i x.csv -o c.safetensors", "checkpoint of 5 epochs", "c.safetensors");
  EXPECT_EQ(tool.run(train + "--checkpoint c.safetensors --best b.safetensors --resume").code, 0);
  EXPECT_EQ(tool.run(tool.train + "--epochs 1 --checkpoint c.safetensors --overwrite").code, 0);
  EXPECT_EQ(read_tensors(tool.folder / "c.safetensors").metadata.at("tape.epoch"), "1");
}

TEST(LostWork, NoOutputReplacesAFileThatTheCommandReads) {
  const Fitting tool;
  ASSERT_EQ(tool.shell("ln -s x.csv soft.csv && ln x.csv hard.csv").code, 0);
  const std::string train = tool.train + "--epochs 1 --overwrite ";
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"run f.tape -i x.csv -o ./x.csv", "x.csv"},
      {"run f.tape -i x.csv -o soft.csv", "x.csv"},
      {"run f.tape -i x.csv -o hard.csv", "hard.csv"},
      {"compile fit.tl -o net.tl", "net.tl"},
      {"compile f.tl --const x=x.csv -o x.csv", "x.csv"},
      {"verify f.tl --report f.tl", "f.tl"},
      {"verify fit.tape evaluate -i d.npz --dump d.npz", "d.npz"},
      {"bench f.tape --profile -o f.tape", "f.tape"},
      {train + "--checkpoint d.npz", "d.npz"},
      {train + "--checkpoint fit.tape", "fit.tape"},
      {train + "--weights c.safetensors --checkpoint ./c.safetensors", "c.safetensors"}};
  for (const auto& [arguments, kept] : rows) {
    tool.expect_refused(arguments, "which this command reads", kept);
  }
  tool.expect_refused(train + "--eval d.npz --checkpoint c.safetensors --best ./c.safetensors",
                      "a file of its own", "c.safetensors");
}

TEST(LostWork, ALastStepThatRuinsTheWeightsIsNotSaved) {
  const Fitting tool;
  tool.expect_refused(tool.train + "--epochs 6 --checkpoint c.safetensors --resume --lr 1e30", "diverged",
                      "c.safetensors");
}

TEST(LostWork, ANanInTheEvaluationDataIsNamed) {
  const Fitting tool;
  write_tensors(tool.folder / "e.npz", {{{"x", floats({2, 1}, {1, NAN})}, {"y", floats({2, 1}, {2, 4})}}});
  tool.expect_refused(tool.train + "--epochs 2 --eval e.npz --best new.safetensors",
                      "in --eval, row 2 of 'x'", "e.npz");
}

TEST(LostWork, TrainingKeepsItsDataWhenTheFileIsSavedAgain) {
  const Fitting tool;
  for (const char* name : {"x.npy", "y.npy"}) {
    write_tensors(tool.folder / name, {{{"", floats({4096, 1}, std::vector(4096, 1.0))}}});
  }
  const Outcome outcome = tool.shell(
      "tape train fit.tape --device cpu -i x.npy -i y.npy --batch 64 --epochs 99999999 >log & "
      "until [ -s log ] || ! kill -0 $!; do sleep 0.01; done; : >x.npy; n=$(wc -l <log); "
      "until [ $(wc -l <log) -gt $((n + 2)) ] || ! kill -0 $!; do sleep 0.01; done; kill $!; wait $!");
  EXPECT_EQ(outcome.code, 130) << outcome.err;
}

TEST(LostWork, WeightsFromACheckpointLeaveTheOptimizerAsTheTapeHasIt) {
  const Fitting tool;
  const NamedTensors before = read_tensors(tool.folder / "c.safetensors").tensors;
  for (const auto& [compiling, training] :
       {std::pair("", "--weights c.safetensors"), std::pair("--weights c.safetensors", "")}) {
    const Outcome outcome =
        tool.shell(fmt::format("tape compile fit.tl --set lr=0 {} -o fit.tape && tape {} --epochs 1 {} "
                               "--checkpoint n.safetensors --overwrite",
                               compiling, tool.train, training));
    ASSERT_EQ(outcome.code, 0) << outcome.err;
    const NamedTensors after = read_tensors(tool.folder / "n.safetensors").tensors;
    EXPECT_EQ(text_of(after.at("opt.lr")) + text_of(after.at("opt.steps")), "[0][1]");
    EXPECT_TRUE(same_bits(after.at("fc.weight"), before.at("fc.weight")));
  }
}

}  // namespace
}  // namespace tape::test
