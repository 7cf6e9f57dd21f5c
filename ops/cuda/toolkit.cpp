#include "ops/cuda/toolkit.h"

#include <fmt/core.h>

#include <cstdlib>

namespace tape::cuda {

SharedLibrary toolkit_library(const std::string& name, const std::string& version) {
  const char* home = std::getenv("CUDA_HOME");  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> folders;
  for (const char* root : std::initializer_list<const char*>{home, TAPE_CUDA_ROOT, "/usr/local/cuda"}) {
    if (root != nullptr) {
      folders.insert(folders.end(), {fmt::format("{}/lib64", root), fmt::format("{}/lib", root)});
    }
  }
  return {"the CUDA Toolkit's " + name, fmt::format("lib{}.so.{}", name, version), folders};
}

}  // namespace tape::cuda
