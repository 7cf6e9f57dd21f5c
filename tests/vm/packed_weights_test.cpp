// The CPU packs the weight of a product that has a few rows. No result may show that.
#include "ops/monitored_device.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

constexpr const char* kLinear = R"(dim n <= 100
  w = param(randn(70, 300))
  export fn f(x: f32[n, 300]) -> y { y = linear(x, w) })";

class PackedWeights : public testing::TestWithParam<std::string> {
 protected:
  HostTensor result(std::int64_t rows = 9) { return result_of(program_, rows); }

  static HostTensor result_of(Program& program, std::int64_t rows) {
    return program.run(0, {{"x", uniform_tensor(DType::F32, {rows, 300}, -1, 1, 1)}}).at("y");
  }

  /// Nothing is packed under a memory limit.
  HostTensor unpacked(std::int64_t rows = 9) {
    const auto limited = std::make_shared<DeviceMonitor>();
    limited->memory_limit = Bytes{1} << 30;
    Engine plain(monitored(open_back_end(GetParam()), limited));
    Program program(plain, compile_source(kLinear), {{"w", engine_.store().read("w")}});
    return result_of(program, rows);
  }

  static HostTensor other_weight(std::uint64_t seed) {
    return uniform_tensor(DType::F32, {70, 300}, -1, 1, seed);
  }

  /// 70 columns are padded to strips of 16 or 32.
  std::int64_t copies() const {
    return std::ranges::count(calls_, "allocate 96000 bytes") +
           std::ranges::count(calls_, "allocate 115200 bytes");
  }

  std::vector<std::string> calls_;
  Engine engine_{
      with_tracing(open_back_end(GetParam()), [this](const std::string& call) { calls_.push_back(call); })};
  Program program_{engine_, compile_source(kLinear)};
};

TEST_P(PackedWeights, PlansShareOneCopyWithTheSameBits) {
  for (const std::int64_t rows : {1, 2, 9, 32, 33}) {
    EXPECT_TRUE(same_bits(result(rows), unpacked(rows))) << rows;
  }
  EXPECT_EQ(copies(), 1);
}

TEST_P(PackedWeights, TheCopyIsWhatARunReads) {
  const HostTensor before = result();
  engine_.device().upload(engine_.store().get("w").at(), other_weight(1).bytes());
  EXPECT_TRUE(same_bits(result(), before));
}

TEST_P(PackedWeights, AWriteOfTheHostIsPackedAgain) {
  result();
  engine_.store().write("w", other_weight(1));
  EXPECT_TRUE(same_bits(result(), unpacked()));
  EXPECT_EQ(copies(), 1);
}

TEST_P(PackedWeights, AnotherTapeMayTrainTheWeight) {
  Program trainer(engine_, compile_source("w = param(zeros(70, 300))\nexport fn step() { w += 1 }"));
  for (int step = 0; step < 3; ++step) {
    EXPECT_TRUE(same_bits(result(), unpacked())) << step;
    trainer.run(0, {});
  }
}

TEST_P(PackedWeights, TheChoiceIsExplained) {
  const Tape& tape = program_.tape();
  const auto choice = [&](std::int64_t rows) {
    return engine_.device().explain({tape.buffers, {rows}, tape.functions[0].commands}).at(0);
  };
  EXPECT_EQ(choice(9).kernel, "packed-gemm");
  EXPECT_EQ(choice(1).kernel, "gemm");
  EXPECT_EQ(choice(1).refusals.at(0).reason, "so few rows read the weight as it lies");
}

INSTANTIATE_TEST_SUITE_P(On, PackedWeights, testing::Values("cpu"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace tape::test
