// What the tests share: back ends, and short ways to compile, run and check.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "compiler/compile.h"
#include "vm/running/program.h"

namespace tape::test {

/// "cpu", "cpu_baseline", "cuda", "opencl" and "webgpu", whether or not they can run here.
const std::vector<std::string>& back_ends();

/// False if $TAPE_NO_GRAPHS is set.
bool uses_graphs();

/// Nothing if the back end cannot run here. That is a failure if $TAPE_REQUIRE_DEVICE lists it.
std::unique_ptr<Device> open_back_end(const std::string& name, DeviceOptions options = {});

/// Whether to run only a sample of a table. A GPU that is software takes so long to compile each kernel that
/// it runs all only if $TAPE_LARGE_TESTS is set.
bool takes_a_sample(const Device& device);

/// A test that runs once for each back end, and is skipped for those that are absent.
class BackEndTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  Engine& engine() { return *engine_; }
  std::unique_ptr<Engine> another_engine(DeviceOptions options = {}, std::uint64_t seed = 0);

 private:
  std::unique_ptr<Engine> engine_;
};

/// One that is also skipped where takes_a_sample() holds.
class LongBackEndTest : public BackEndTest {
 protected:
  void SetUp() override;
};

#define TAPE_ON_EACH_BACK_END(suite)                                              \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(tape::test::back_ends()), \
                           [](const auto& each) { return each.param; })

/// The tape has been through its binary form.
Tape compile_source(const std::string& source, const compiler::CompileOptions& options = {});
std::string_view mlp_source();
/// Of a file in models/.
std::string model_path(const std::string& name);

/// Fills the outputs and the arena with ones in every bit first, so that a missed store shows.
NamedTensors run_poisoned(Engine& engine, Program& program, const NamedTensors& inputs,
                          FunctionId function = 0);
NamedTensors run_source(Engine& engine, const std::string& source, const NamedTensors& inputs = {});

HostTensor floats(Shape shape, const std::vector<double>& values);
HostTensor uniform_tensor(DType type, const Shape& shape, double low, double high, std::uint64_t seed);
/// "[1, 2, nan]", without the shape.
std::string text_of(const HostTensor& tensor);
bool same_bits(const HostTensor& left, const HostTensor& right);

/// Succeeds if `work` throws an Error with this code whose message has each of `parts`.
testing::AssertionResult fails_with(ErrorCode code, const std::vector<std::string>& parts,
                                    const std::function<void()>& work);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return (path_ / name).string(); }
  /// Gives the new file's path.
  std::string write(const std::string& name, std::string_view text) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tape::test
