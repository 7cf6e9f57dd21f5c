#include "ops/cuda/runtime/toolkit.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

namespace tape::cuda {
namespace {

namespace fs = std::filesystem;

/// Each of NVIDIA's Python packages has a subkernel of the toolkit, in a folder under `nvidia`.
void add_toolkit(const fs::path& root, std::vector<std::string>& roots) {
  if (root.filename() != "nvidia") {
    roots.push_back(root);
    return;
  }
  std::error_code absent;
  std::vector<fs::path> subkernels(fs::directory_iterator(root, absent), {});
  std::ranges::sort(subkernels);
  roots.insert(roots.end(), subkernels.begin(), subkernels.end());
}

/// The folder that Python's packages lie in, if this code is in tapevm/bin or tapevm/lib there.
fs::path site_packages() {
  Dl_info info{};
  std::error_code absent;
  const bool is_library = dladdr(reinterpret_cast<void*>(&site_packages), &info) != 0 &&
                          fs::path(info.dli_fname).extension() == ".so";
  const fs::path package =
      fs::canonical(is_library ? info.dli_fname : "/proc/self/exe", absent).parent_path().parent_path();
  return package.filename() == "tapevm" ? package.parent_path() : fs::path();
}

/// Every kernel takes its arguments as a __grid_constant__, which older GPUs lack.
constexpr int kOldestArchitecture = 70;

struct NvrtcTargets {
  SharedLibrary library = toolkit_library("nvrtc", std::to_string(CUDA_VERSION / 1000));
  TAPE_IMPORT(nvrtcGetNumSupportedArchs);
  TAPE_IMPORT(nvrtcGetSupportedArchs);
  TAPE_IMPORT(nvrtcVersion);
};

}  // namespace

std::string why_not_targeted(int architecture) {
  if (architecture < kOldestArchitecture) {
    return "Tape's CUDA kernels need compute capability 7.0 or later; use --device opencl";
  }
  static const NvrtcTargets kNvrtc;
  int count = 0;
  kNvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> supported(count);
  kNvrtc.nvrtcGetSupportedArchs(supported.data());
  if (std::ranges::count(supported, architecture) > 0) {
    return "";
  }
  int major = 0;
  int minor = 0;
  kNvrtc.nvrtcVersion(&major, &minor);
  const bool is_older = !supported.empty() && architecture < supported.front();
  return fmt::format("NVRTC {}.{} cannot compile for sm_{}; build Tape on this machine, or with {}", major,
                     minor, architecture, is_older ? "TAPE_FETCH_CUDA=12.8" : "a later CUDA Toolkit");
}

std::vector<std::string> toolkit_roots() {
  const char* home = std::getenv("CUDA_HOME");  // NOLINT(concurrency-mt-unsafe)
  const fs::path packages = site_packages();
  std::vector<std::string> roots;
  for (const fs::path& root :
       {fs::path(home == nullptr ? "" : home), fs::path(TAPE_CUDA_ROOT),
        packages.empty() ? packages : packages / "nvidia", fs::path("/usr/local/cuda")}) {
    if (!root.empty()) {
      add_toolkit(root, roots);
    }
  }
  return roots;
}

std::string version_text(std::size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

SharedLibrary toolkit_library(const std::string& name, const std::string& version) {
  std::vector<std::string> folders;
  for (const std::string& root : toolkit_roots()) {
    folders.insert(folders.end(), {root + "/lib64", root + "/lib"});
  }
  return {"the CUDA Toolkit's " + name, fmt::format("lib{}.so.{}", name, version), folders};
}

}  // namespace tape::cuda
