#include "ops/cuda/runtime/device_source.h"

#include <map>

#include "embedded_files.inc"

namespace tape::cuda {

std::string_view device_source(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kFiles(std::begin(kEmbeddedFiles),
                                                                   std::end(kEmbeddedFiles));
  return kFiles.at(name);
}

}  // namespace tape::cuda
