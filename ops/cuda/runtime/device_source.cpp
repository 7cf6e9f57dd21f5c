#include "ops/cuda/runtime/device_source.h"

#include <map>

#include "base/tensor_files/gzip.h"
#include "embedded_files.inc"

namespace tape::cuda {

std::string_view device_source(std::string_view name) {
  static const auto kFiles = [] {
    std::map<std::string_view, std::string> files;
    for (const auto& [file, bytes] : kEmbeddedFiles) {
      files.emplace(file, gunzipped(bytes));
    }
    return files;
  }();
  return kFiles.at(name);
}

}  // namespace tape::cuda
