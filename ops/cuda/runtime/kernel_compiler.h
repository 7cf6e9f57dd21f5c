// Compiles generated kernels with NVRTC. It needs the toolkit, but no driver or GPU.
#pragma once

#include <string>
#include <vector>

#include "base/disk_cache.h"

namespace tape::cuda {

/// Throws if NVRTC cannot be loaded.
std::string compiler_version();

/// A binary for each source, for compute capability `architecture` (90 for 9.0). Those not in the
/// cache are compiled in parallel, after the prelude.
std::vector<std::string> compile_kernels(const std::vector<std::string>& sources, int architecture,
                                         const DiskCache& cache);

struct Compiled {
  std::string binary;
  std::string ptx;
};

/// With no prelude, and the toolkit's headers where they are installed. `contracts` lets a * b + c round
/// once.
Compiled compile_user_source(const std::string& name, const std::string& source, int architecture,
                             bool contracts = true);

/// The device code that generated kernels start with.
std::string preamble();

}  // namespace tape::cuda
