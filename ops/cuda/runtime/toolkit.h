// Finds the CUDA Toolkit's libraries.
#pragma once

#include "base/shared_library.h"

namespace tape::cuda {

/// Where a toolkit or a subkernel of one may be, best first: $CUDA_HOME, the one of the build, the packages
/// beside a wheel.
std::vector<std::string> toolkit_roots();

/// Loads lib`name`.so.`version` from the search path, $CUDA_HOME or the usual folders.
SharedLibrary toolkit_library(const std::string& name, const std::string& version);

/// Why NVRTC cannot compile for a compute capability (86 for 8.6), with the cure; or empty. Throws if it is
/// missing.
std::string why_not_targeted(int architecture);

/// "9.19.0" for 91900.
std::string version_text(std::size_t number);

}  // namespace tape::cuda
