#include "ops/cuda/runtime/toolkit.h"

#include <fmt/core.h>

#include <cstdlib>

namespace tape::cuda {

std::vector<std::string> toolkit_roots() {
  std::vector<std::string> roots = {TAPE_CUDA_ROOT, "/usr/local/cuda"};
  if (const char* home = std::getenv("CUDA_HOME")) {  // NOLINT(concurrency-mt-unsafe)
    roots.insert(roots.begin(), home);
  }
  return roots;
}

std::string version_text(std::size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

SharedLibrary toolkit_library(const std::string& name, const std::string& version) {
  std::vector<std::string> folders;
  for (const std::string& root : toolkit_roots()) {
    folders.insert(folders.end(), {root + "/lib64", root + "/lib", root + "/../cudnn/lib"});
  }
  return {"the CUDA Toolkit's " + name, fmt::format("lib{}.so.{}", name, version), folders};
}

}  // namespace tape::cuda
