// Runs the tape tool as a user would.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/tensor_files/tensor_file.h"
#include "tests/support/harness.h"

namespace tape::test {

struct Outcome {
  int code;
  std::string out;
  std::string err;
};

/// Runs the tape tool, which lies beside the tests, in a folder that has a small program and its input.
class Tool {
 public:
  Tool() {
    folder.write(
        "f.tl",
        "dim n <= 4\nw = param([10.0, 100.0])\nexport fn f(x: f32[n, 2]) -> (y: f32[n]) { y = x @ w }");
    folder.write("x.csv", "a,b\n1,2\n3,4.5\n");
    EXPECT_EQ(run("compile f.tl -o f.tape").code, 0);
  }

  Outcome shell(const std::string& script) const {
    const std::string tools = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    const std::string line =
        fmt::format("cd '{}' && PATH='{}':$PATH && {{ {}; }} >stdout 2>stderr", folder / "", tools, script);
    const int status = std::system(line.c_str());  // NOLINT(concurrency-mt-unsafe,*-command-processor)
    return {WEXITSTATUS(status), text("stdout"), text("stderr")};
  }

  Outcome run(const std::string& arguments) const { return shell("tape " + arguments); }
  std::string text(const std::string& name) const { return std::string(read_file(folder / name).text()); }

  nlohmann::json json(const std::string& arguments) const {
    const Outcome outcome = run(arguments + " --json");
    EXPECT_EQ(outcome.code, 0) << outcome.err << outcome.out;
    return nlohmann::json::parse(outcome.out);
  }

  /// Each image is noise with one bright row, which its label names.
  void write_data() const {
    HostTensor images = uniform_tensor(DType::U8, {500, 28, 28}, 0, 100, 1);
    const HostTensor labels = uniform_tensor(DType::U8, {500}, 0, 10, 2);
    for (std::int64_t cell = 0; cell < labels.count() * 28; ++cell) {
      images.set(cell / 28 * 784 + labels.at(cell / 28).as<std::int64_t>() * 28 + cell % 28,
                 Scalar::of(DType::U8, 255));
    }
    write_tensors(folder / "data.npz", {{{"images", images}, {"labels", labels}}});
    write_tensors(folder / "labels.npy", {{{"", labels}}});
    folder.write("mlp.tl", mlp_source());
    EXPECT_EQ(run("compile mlp.tl --set dropout_rate=0.1 -o mlp.tape").code, 0);
  }

  TemporaryFolder folder;
};

template <typename Base>
class ToolTest : public Base {
 protected:
  static std::string on_device() { return " --device " + Base::GetParam(); }
};

class Cli : public ToolTest<LongBackEndTest> {};

#define TAPE_ON_EACH_DEVICE(suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("cpu", "cuda", "opencl", "webgpu"), \
                           [](const auto& each) { return each.param; })

}  // namespace tape::test
