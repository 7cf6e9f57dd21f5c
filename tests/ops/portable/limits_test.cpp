// Work that passes what a portable GPU takes in one piece, and what it must refuse.
#include <numeric>

#include "ops/selection/devices.h"
#include "tests/tools/tool.h"
#include "verify/compare.h"

namespace tape::test {
namespace {

class Limits : public BackEndTest {};

TEST_P(Limits, AKernelMayUseMoreBuffersThanCanBeBound) {
  NamedTensors inputs;
  std::vector<std::string> parameters;
  std::vector<std::string> results;
  std::string body = "y0 = x0 + 1";
  for (int number = 0; number < 19; ++number) {
    const DType type = number % 2 == 0 ? DType::U8 : DType::I32;
    inputs.emplace(fmt::format("x{}", number), HostTensor::of(type, {3}, {1, 2, 3}));
    parameters.push_back(fmt::format("x{}: {}[3]", number, name_of(type)));
    results.push_back(fmt::format("y{}", number));
    body += number == 0 ? "" : fmt::format("; y{0} = {2}(y{1}) + x{0}", number, number - 1, name_of(type));
  }
  Program program(engine(), compile_source(fmt::format("export fn f({}) -> ({}) {{ {} }}", join(parameters),
                                                       join(results), body)));
  // WebGPU promises 8, and the software adapter that runs these tests has 32 or fewer.
  ASSERT_GT(std::get<Kernel>(program.tape().functions[0].commands.at(0).operation).operands.size(), 32);
  const NamedTensors outputs = run_poisoned(engine(), program, inputs);
  for (int number = 0; number < 19; ++number) {
    EXPECT_EQ(text_of(outputs.at(results[number])),
              fmt::format("[{}, {}, {}]", number + 2, 2 * number + 3, 3 * number + 4));
  }
}

TEST_P(Limits, AKernelMayNeedMoreGroupsThanOneAxisOfAGridHolds) {
  Program program(engine(), compile_source(R"(
    count = 65535 * 256 + 1001
    export fn make() -> x { x = u8(arange(count, dtype = i32) & 1) }
    export fn check(x: u8[count]) -> y { y = concat([sum(x)[none], i64(x[-2:])]) })"));
  run_poisoned(engine(), program, {});
  program.prepare(1)->launch();
  EXPECT_EQ(text_of(program.read_outputs(1).at("y")), "[8388980, 1, 0]");
}

TEST_P(Limits, TransfersTouchOnlyTheirOwnBytes) {
  Device& device = engine().device();
  std::array<std::uint8_t, 11> source{};
  std::iota(source.begin(), source.end(), 1);
  const auto bytes = std::as_bytes(std::span(source));
  const std::shared_ptr<Memory> from = device.allocate(11);
  const std::shared_ptr<Memory> to = device.allocate(11);
  device.upload({from.get(), 0}, bytes);
  for (std::int64_t start = 0; start <= 4; ++start) {
    for (std::int64_t size = 0; start + size <= 11; ++size) {
      for (const bool copies : {false, true}) {
        std::array<std::byte, 11> wanted{};
        wanted.fill(std::byte{0xee});
        device.upload({to.get(), 0}, wanted);
        std::ranges::copy(bytes.first(size), wanted.begin() + start);
        copies ? device.copy({to.get(), start}, {from.get(), 0}, size)
               : device.upload({to.get(), start}, bytes.first(size));
        std::array<std::byte, 11> got{};
        device.start_download(std::span(got).first(start), {to.get(), 0});
        device.download(std::span(got).subspan(start), {to.get(), start});
        ASSERT_EQ(got, wanted) << size << " bytes at " << start;
      }
    }
  }
}

/// Between them these take each size of tile, each way of fetching either operand, and ragged edges. The sums
/// are of small integers, so they are exact in any order.
TEST_P(Limits, ProductsOfEveryLayoutAreExact) {
  const std::vector<std::tuple<DType, Shape, Shape, std::string>> rows = {
      {DType::F32, {1412, 36}, {36, 1540}, "x @ y"},
      {DType::F32, {40, 1540}, {1412, 40}, "x.T @ y.T"},
      {DType::F32, {3, 45, 37}, {37, 2901}, "x @ y"},
      {DType::F16, {150, 60, 9}, {150, 9, 50}, "x @ y"},
      {DType::BF16, {2, 20, 36}, {2, 12, 36}, "x @ y.mT"},
      {DType::F32, {33, 70000}, {70000, 8}, "x @ y"},
      {DType::F32, {19, 70}, {70, 23}, "x[::-1, 1:] @ y[1:, ::2]"}};
  Engine cpu(open_back_end("cpu_baseline"));
  for (const auto& [type, left, right, expression] : rows) {
    const auto whole = [&, type = type](const Shape& shape, std::uint64_t seed) {
      return uniform_tensor(DType::I8, shape, -2, 3, seed).converted(type);
    };
    const NamedTensors inputs = {{"x", whole(left, 1)}, {"y", whole(right, 2)}};
    const std::string source = fmt::format("export fn f(x: {}, y: {}) -> z {{ z = {} }}",
                                           to_string(type, left), to_string(type, right), expression);
    const Comparison result = compare(run_source(engine(), source, inputs).at("z"),
                                      run_source(cpu, source, inputs).at("z"), {.atol = 0});
    EXPECT_TRUE(result.passed) << source << ": " << result.worst;
  }
}

TEST_P(Limits, WithoutF64TheCommandIsNamedAndTheEngineGoesOn) {
  const auto run = [&] {
    return text_of(
        run_source(engine(), "export fn f(x: f32[1]) -> y {\n  y = sqrt(f64(x)) }", {{"x", floats({1}, {4})}})
            .at("y"));
  };
  if (engine().device().info().has_f64) {
    EXPECT_EQ(run(), "[2]");
    return;
  }
  EXPECT_TRUE(
      fails_with(ErrorCode::Device, {"test.tl:2:", GetParam(), "cannot run this kernel", "no f64"}, run));
  EXPECT_EQ(text_of(run_source(engine(), "export fn f() -> y { y = arange(3) }").at("y")), "[0, 1, 2]");
}

INSTANTIATE_TEST_SUITE_P(On, Limits, testing::Values("cpu", "opencl", "webgpu"),
                         [](const auto& each) { return each.param; });

TEST(AutomaticDevice, IsTheFirstThatIsRealHardware) {
  const std::vector<DeviceInfo> devices = list_devices();
  const DeviceInfo chosen = open_device("auto")->info();
  EXPECT_FALSE(chosen.software);
  for (auto earlier = devices.begin(); earlier->id != chosen.id; ++earlier) {
    EXPECT_TRUE(earlier->software || !earlier->problem.empty()) << earlier->id;
  }
  for (const DeviceInfo& device : devices) {
    EXPECT_TRUE(device.software ||
                !(device.name.starts_with("llvmpipe") || device.name.starts_with("pthread")));
  }
}

TEST(AbsentDrivers, AreNamedAndTheCpuStillRuns) {
  const Tool tool;
  const std::string none =
      "OCL_ICD_VENDORS=$PWD OCL_ICD_FILENAMES= VK_ICD_FILENAMES=none VK_DRIVER_FILES=none tape ";
  for (const std::string name : {"opencl", "webgpu"}) {
    const Outcome outcome = tool.shell(none + "run f.tape -i x.csv --device " + name);
    EXPECT_EQ(outcome.code, 3);
    EXPECT_NE(outcome.err.find("cannot open " + name), std::string::npos) << outcome.err;
  }
  EXPECT_EQ(tool.shell(none + "run f.tape -i x.csv").code, 0);
}

TEST(OpenClBinaries, AreCachedAndSafeToDamage) {
  if (!open_back_end("opencl")) {
    GTEST_SKIP();
  }
  const Tool tool;
  const auto entry_after_a_run = [&] {
    const Outcome outcome = tool.shell("TAPE_CACHE_DIR=cache tape run f.tape -i x.csv --device opencl");
    EXPECT_NE(outcome.out.find("480"), std::string::npos) << outcome.err;
    // An entry is replaced by renaming, which gives it another inode.
    return tool.shell("ls -i cache").out;
  };
  const std::string first = entry_after_a_run();
  EXPECT_NE(first.find(".kernel"), std::string::npos);
  EXPECT_EQ(entry_after_a_run(), first);
  tool.shell("truncate -s -100 cache/*");
  EXPECT_NE(entry_after_a_run(), first);
}

}  // namespace
}  // namespace tape::test
