// Finds the CUDA Toolkit's libraries.
#pragma once

#include "base/shared_library.h"

namespace tape::cuda {

/// Where a toolkit may be, best first.
std::vector<std::string> toolkit_roots();

/// Loads lib`name`.so.`version` from the search path, $CUDA_HOME or the usual folders.
SharedLibrary toolkit_library(const std::string& name, const std::string& version);

/// "9.19.0" for 91900.
std::string version_text(std::size_t number);

}  // namespace tape::cuda
