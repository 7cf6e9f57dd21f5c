// launch_cost TAPE: what a launch through the C API costs the host, beside a bare launch of the same CUDA
// graph. The tape's one function must take no inputs.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "tape/tape.hpp"

namespace {

constexpr int kLaunches = 200;
constexpr int kBatches = 301;

template <typename Function>
Function* from_driver(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

template <typename Launch>
double microseconds_each(tape::Engine& engine, Launch launch) {
  engine.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int count = 0; count < kLaunches; ++count) {
    launch();
  }
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
         kLaunches;
}

}  // namespace

int main(int count, char** arguments) try {
  tape::Engine engine("cuda");
  tape::Executable executable = engine.load(count == 2 ? arguments[1] : "").prepare();
  executable.launch();
  auto* graph = static_cast<CUgraphExec>(executable.info().native_graph);
  auto* stream = static_cast<CUstream>(engine.info().stream);
  auto* launch_graph = from_driver<decltype(cuGraphLaunch)>("cuGraphLaunch");

  std::vector<double> ours;
  std::vector<double> bare;
  for (int batch = 0; batch < kBatches; ++batch) {
    ours.push_back(microseconds_each(engine, [&] { executable.launch(); }));
    bare.push_back(microseconds_each(engine, [&] {
      if (launch_graph(graph, stream) != CUDA_SUCCESS) {
        throw std::runtime_error("the bare launch failed");
      }
    }));
  }
  std::ranges::sort(ours);
  std::ranges::sort(bare);
  std::cout << engine.info().device->name << ": tape_executable_launch " << ours[kBatches / 2]
            << " us, cuGraphLaunch " << bare[kBatches / 2] << " us\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
