// What earlier builds wrote still opens, and means the same.
#include "compiler/frontends/front_end.h"
#include "schema/tape_file.h"
#include "tests/tools/tool.h"
#include "verify/verify.h"

namespace tape::test {
namespace {

class Frozen : public Cli {
 protected:
  static std::string path_of(const std::string& name) { return TAPE_FROZEN_DIR "/1/" + name; }
};
TAPE_ON_EACH_DEVICE(Frozen);

TEST_P(Frozen, TapesDoWhatTheirSourcesSay) {
  for (const std::string name : {"commands", "trainer"}) {
    const Tape tape = read_tape(path_of(name + ".tape"));
    const Source source{compiler::trace_file(path_of(name + ".tl"))};
    for (const FunctionId function : tape.exported_functions()) {
      Engine cpu(open_checker(engine().device()));
      const Verification result = verify(tape, {.function = function, .source = &source}, engine(), cpu);
      EXPECT_TRUE(result.passed()) << result.function;
    }
  }
}

TEST_P(Frozen, ACheckpointPredictsAndResumes) {
  const Tool tool;
  const std::string rows = " -i rows.csv --columns x=1-2" + on_device();
  const auto first_prediction = [&] {
    tool.json("run trainer.tape predict --weights checkpoint.safetensors -o y.npy" + rows);
    return read_tensors(tool.folder / "y.npy").tensors.at("").at(0).as<double>();
  };
  ASSERT_EQ(tool.shell(fmt::format("cp '{}'* .", path_of(""))).code, 0);
  EXPECT_NEAR(first_prediction(), 1.4154712, 1e-5);
  tool.json(
      "train trainer.tape --columns labels=3 --batch 2 --epochs 3 --checkpoint checkpoint.safetensors "
      "--resume" +
      rows);
  EXPECT_NEAR(first_prediction(), 1.7028635, 1e-5);
}

}  // namespace
}  // namespace tape::test
