// What earlier builds wrote still opens, and means the same.
#include "schema/tape_file.h"
#include "tests/tools/tool.h"
#include "verify/compare.h"

namespace tape::test {
namespace {

class Frozen : public Cli {
 protected:
  static std::string path_of(std::uint32_t version, const std::string& name) {
    return fmt::format("{}/{}/{}", TAPE_FROZEN_DIR, version, name);
  }

  void expect_stored_outputs(std::uint32_t version, const std::string& tape, const std::string& function,
                             const NamedTensors& weights = {}) {
    const auto stored = [&](std::string_view part) {
      return read_tensors(path_of(version, fmt::format("{}.{}.safetensors", function, part))).tensors;
    };
    const std::unique_ptr<Engine> fresh = another_engine();
    Program program(*fresh, read_tape(path_of(version, tape)), weights);
    const NamedTensors outputs = program.run(program.tape().function_named(function), stored("in"));
    const NamedTensors expected = stored("out");
    ASSERT_EQ(names_of(outputs), names_of(expected));
    for (const auto& [name, tensor] : expected) {
      // Back ends sum in different orders, and round narrow floats at different points.
      const double error = (is_narrow_float(tensor.type()) ? 4 : 256) * epsilon_of(tensor.type());
      const Comparison result = compare(outputs.at(name), tensor, {.rtol = error, .atol = error});
      EXPECT_TRUE(result.passed) << "version " << version << ", " << function << ", " << name << ": "
                                 << result.worst;
    }
  }
};
TAPE_ON_EACH_DEVICE(Frozen);

TEST_P(Frozen, TapesGiveTheOutputsThatWereStored) {
  for (std::uint32_t version = 1; version <= kFormatVersion; ++version) {
    const Tape tape = read_tape(path_of(version, "commands.tape"));
    for (const FunctionId function : tape.exported_functions()) {
      expect_stored_outputs(version, "commands.tape", tape.functions[function].name);
    }
  }
  expect_stored_outputs(2, "packed.tape", "products");
  expect_stored_outputs(2, "packed.tape", "sizes");
  const NamedTensors checkpoint = read_tensors(path_of(1, "checkpoint.safetensors")).tensors;
  expect_stored_outputs(1, "trainer.tape", "train_step", checkpoint);
  expect_stored_outputs(1, "trainer.tape", "predict", checkpoint);
}

TEST_P(Frozen, ACheckpointPredictsAndResumes) {
  const Tool tool;
  const std::string rows = " -i rows.csv --columns x=1-2" + on_device();
  const auto first_prediction = [&] {
    tool.json("run trainer.tape predict --weights checkpoint.safetensors -o y.npy" + rows);
    return read_tensors(tool.folder / "y.npy").tensors.at("").at(0).as<double>();
  };
  ASSERT_EQ(tool.shell(fmt::format("cp '{}'* .", path_of(1, ""))).code, 0);
  EXPECT_NEAR(first_prediction(), 1.4154712, 1e-5);
  tool.json(
      "train trainer.tape --columns labels=3 --batch 2 --epochs 3 --checkpoint checkpoint.safetensors "
      "--resume" +
      rows);
  EXPECT_NEAR(first_prediction(), 1.7028635, 1e-5);
}

}  // namespace
}  // namespace tape::test
