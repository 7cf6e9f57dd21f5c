// Training on a user's own table, and predicting from it.
#include "tests/tools/tool.h"

namespace tape::test {
namespace {

/// The class depends on `mass`, whose scale is far from 1.
struct TableTool : Tool {
  TableTool() {
    std::string text = "id;kind;mass;x-1\n";
    for (int row = 0; row < 90; ++row) {
      text += fmt::format("r{};{};{},5;{}\n", row, std::array{"light", "mid, \"so-so\"", "heavy"}[row % 3],
                          9000 + row % 3 * 100 + row % 7, row % 5);
    }
    folder.write("t.csv", text);
    EXPECT_EQ(run("compile " + model_path("tabular.tl") + " --set features=2 -o t.tape").code, 0);
  }

  Outcome train(const std::string& flags) const {
    return run("train t.tape --device cpu --batch 16 " + flags);
  }
};

constexpr const char* kColumns = " --columns x=mass-x-1 --columns label=2 ";

TEST(Table, TrainsOnNamedColumnsAndPredictsNamedClasses) {
  const TableTool tool;
  const Outcome trained = tool.train(
      std::string("-i t.csv --validation 0.2 --epochs 30 --lr 0.01 --best best.safetensors --json") +
      kColumns);
  ASSERT_EQ(trained.code, 0) << trained.err;
  const nlohmann::json report = nlohmann::json::parse(trained.out);
  EXPECT_EQ(report["samples"], 72);
  EXPECT_EQ(report["eval"]["accuracy"], 1);
  const TensorArchive best = read_tensors(tool.folder / "best.safetensors");
  const auto lowest = std::ranges::min_element(
      report["history"], {}, [](const nlohmann::json& epoch) { return epoch["eval"]["loss"].get<double>(); });
  EXPECT_EQ(best.metadata.at("tape.epoch"), (*lowest)["epoch"].dump());
  EXPECT_EQ(text_of(best.tensors.at("inputs.count")) + text_of(best.tensors.at("opt.lr")), "[72, 72][0.01]");

  // The columns are found again by name, in another order.
  tool.folder.write("new.csv", "x-1,note,Mass\n1,a,9204\n2,b,9003\n3,c,9103\n");
  const std::string predict = "run t.tape predict --device cpu --weights best.safetensors -i new.csv";
  EXPECT_TRUE(
      tool.run(predict).out.starts_with(R"(label: i64[3] = ["heavy", "light", "mid, \x22so-so\x22"])"))
      << tool.run(predict).out;
  EXPECT_EQ(tool.run(predict + " --batch 2 -o out.csv").code, 0);
  EXPECT_NE(tool.text("out.csv").find("\n\"mid, \"\"so-so\"\"\","), std::string::npos)
      << tool.text("out.csv");

  // A tape that is compiled with the checkpoint knows them too.
  ASSERT_EQ(tool.run("compile " + model_path("tabular.tl") +
                     " --set features=2 --weights best.safetensors -o whole.tape")
                .code,
            0);
  EXPECT_EQ(tool.run("run whole.tape predict --device cpu -i new.csv").out, tool.run(predict).out);

  tool.folder.write("gap.csv", "mass,x-1\n9003,NA\ninf,2\n");
  const Outcome gap = tool.run("run whole.tape predict --device cpu -i gap.csv");
  EXPECT_TRUE(gap.out.starts_with(R"(label: i64[2] = ["light", none])")) << gap.out;
  EXPECT_NE(gap.err.find("row 2 of 'x'"), std::string::npos) << gap.err;
}

/// As pandas saves it: an index with no name, blank cells, and whole numbers with a decimal point.
TEST(Table, ASourceTakesItsSizesFromTheTableAndPredictionsKeepTheirIds) {
  const Tool tool;
  std::string text = ",key,colour,size,sign,amount\n";
  for (int row = 0; row < 60; ++row) {
    const bool is_red = row % 2 == 0;
    text +=
        fmt::format("{0},=k{0},{1},{2},{3},{4}\n", row, is_red ? "red" : "blue", row % 7 == 0 ? "" : "2.5",
                    row == 5 ? ""
                    : is_red ? "-1.0"
                             : "7.0",
                    (is_red ? 1000 : 2000) + row * 0.01);
  }
  tool.folder.write("t.csv", text);
  tool.folder.write("new.csv", ",size,colour,key\n8,NA,blue,a\n3,1,red,=b\n");
  const std::string model = model_path("tabular.tl");
  const auto train = [&](const std::string& flags) {
    return tool.run("train " + model + " --device cpu -i t.csv --id key --batch 20 " + flags);
  };
  const auto predicted = [&](const std::string& weights) {
    const Outcome outcome =
        tool.run("run " + model + " predict --device cpu -i new.csv -o out.csv --weights " + weights);
    EXPECT_EQ(outcome.code, 0) << outcome.err;
    return tool.text("out.csv");
  };
  const std::string signs =
      "--columns x=colour-size --columns label=sign --checkpoint sign.safetensors --resume ";
  EXPECT_NE(train(signs + "--epochs 5").err.find("row 7, column 5 (\"sign\") has no label"),
            std::string::npos);
  EXPECT_EQ(train(signs + "--epochs 10").code, 0);
  const std::string classes = predicted("sign.safetensors");
  EXPECT_TRUE(classes.starts_with(",key,label,probabilities_0,probabilities_1\n8,a,7,")) << classes;
  EXPECT_NE(classes.find("\n3,'=b,-1,"), std::string::npos) << classes;

  const std::string amounts = "--columns label=amount --epochs 40 --checkpoint amount.safetensors";
  EXPECT_NE(train(amounts).err.find("--set classes=0"), std::string::npos);
  ASSERT_EQ(train(amounts + " --set classes=0").code, 0);
  tool.folder.write("new.csv", "colour,size,sign\nblue,,7\nred,2.5,-1\n");
  predicted("amount.safetensors");
  const std::vector<double> values = read_tensors(tool.folder / "out.csv").tensors.at("").values();
  EXPECT_NEAR(values.at(0), 2000, 50);
  EXPECT_NEAR(values.at(1), 1000, 50);
}

TEST(Table, AnIndexIsNoColumnOfAPlainInput) {
  const Tool tool;
  tool.folder.write("frame.csv", ",0,1\n0,1,2\n1,3,\n");
  EXPECT_EQ(tool.run("run f.tape --device cpu -i frame.csv -o y.csv").code, 0);
  EXPECT_EQ(tool.text("y.csv"), ",y\n0,210\n1,nan\n");
}

TEST(Table, ClassesKeepTheirLettersInAnyEncoding) {
  const TableTool tool;
  tool.folder.write("t.csv", "a,b,name\n1,2,M\xfcller\n3,4,M\xf6ller\n");
  const std::string flags =
      "-i t.csv --columns x=1-2 --columns label=name --epochs 1 --checkpoint c.safetensors";
  EXPECT_NE(tool.train(flags).err.find("--encoding"), std::string::npos);
  ASSERT_EQ(tool.train(flags + " --encoding windows-1252").code, 0);
  EXPECT_EQ(
      tool.json(
          "run t.tape predict --weights c.safetensors -i t.csv --encoding windows-1252")["outputs"]["label"]
                                                                                        ["classes"],
      nlohmann::json({"Möller", "Müller"}));
}

TEST(Table, TextsThatDifferOnlyInCaseOrAFullStopAreNamed) {
  const Tool tool;
  tool.folder.write("t.csv", "colour,mass,kind\nred,1,big\nRed,2,big.\ngreen,3,small\n");
  const Outcome outcome = tool.run("train " + model_path("tabular.tl") +
                                   " --device cpu -i t.csv --columns label=kind --batch 3 --epochs 1");
  EXPECT_NE(outcome.err.find(R"(both "Red" and "red")"), std::string::npos) << outcome.err;
  EXPECT_NE(outcome.err.find(R"(both "big" and "big.")"), std::string::npos) << outcome.err;
}

TEST(Table, EachMistakeIsNamed) {
  const TableTool tool;
  tool.folder.write("short.csv", "id,kind,mass,x-1\n1,a,2,3\n2,b");
  tool.folder.write("slip.csv", "id,kind,mass,x-1\n1,0,2,3\n2,1,2,3\n3,l,2,3\n");
  tool.folder.write("other.csv", "id,kind,mass,x-1\n1,heavey,2,3\n");
  tool.folder.write("many.csv", "id,kind,mass,x-1\n1,a,2,3\n1,b,2,3\n1,c,2,3\n1,d,2,3\n");
  const std::string columns = kColumns;
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"-i short.csv" + columns, "row 3, column 3 (\"mass\") is absent"},
      {"-i slip.csv" + columns, R"(row 4, column 2 ("kind") is "l", which is not a number)"},
      {"-i t.csv --eval other.csv" + columns, "not a class of the training data; did you mean 'heavy'?"},
      {"-i many.csv" + columns, "the model has 3 classes, and the labels have 4"},
      {"-i t.csv --columns x=mas,4 --columns label=2", "did you mean 'mass'?"},
      {"-i t.csv --columns x=3-9 --columns label=2", "no column or range \"3-9\""},
      {"-i t.csv --columns x=3 --columns label=2", "1 numbers for each row, and the model takes 2"},
      {"-i t.csv --columns x=1,3 --columns label=2", "90 different texts in 90 rows, such as \"r0\""},
      {"-i t.csv --columns y=3", "no input 'y'"},
      {"-i t.csv --validation 0.001" + columns, "leaves none to evaluate"},
      {"-i t.csv --best b.safetensors" + columns, "--eval or --validation"},
      {"-i t.csv --lr 1e30" + columns, "the loss became NaN"}};
  for (const auto& [flags, cause] : rows) {
    const Outcome outcome = tool.train("--epochs 2 " + flags);
    EXPECT_EQ(outcome.code, 2) << flags;
    EXPECT_NE(outcome.err.find(cause), std::string::npos) << outcome.err;
  }
}

}  // namespace
}  // namespace tape::test
