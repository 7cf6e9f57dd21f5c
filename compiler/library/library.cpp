#include "compiler/library/library.h"

#include <algorithm>
#include <string>
#include <utility>

namespace tape::compiler {
namespace {

#include "embedded_files.inc"

}  // namespace

std::string_view library_source(std::string_view name) {
  const auto* found = std::ranges::find(kEmbeddedFiles, std::string(name) + ".tl",
                                        &std::pair<std::string_view, std::string_view>::first);
  return found == std::end(kEmbeddedFiles) ? "" : found->second;
}

}  // namespace tape::compiler
