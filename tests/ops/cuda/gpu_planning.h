// Plans and compiles CUDA kernels for GPUs that are not present.
#pragma once

#include "ops/cuda/planning/absent_gpu.h"
#include "tests/support/harness.h"

namespace tape::test {

struct Planning {
  cuda::Target target;
  /// Without cuBLASLt, every product is generated. cuDNN is never used.
  bool has_library = false;

  explicit Planning(std::string_view gpu = "sm_90", bool library = false, bool tf32 = false)
      : target(cuda::gpu_named(gpu), tf32), has_library(library) {}
};

/// Branches, loops and composites that no kernel takes give way to what they hold.
cuda::PlannedSteps plan_of(const Commands& commands, const Tape& tape, const SymbolValues& symbols,
                           const Planning& planning);

void add_sources(const cuda::PlannedSteps& planned, std::vector<std::string>& sources);
std::vector<std::string> sources_of(const Tape& tape, const SymbolValues& symbols,
                                    const Planning& planning = Planning());

void expect_compiles(const std::vector<std::string>& sources, int architecture = 90);

}  // namespace tape::test
