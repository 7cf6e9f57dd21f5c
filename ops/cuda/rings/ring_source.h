// Writes a whole function as one resident kernel. It needs no GPU.
#pragma once

#include "ops/cuda/kernels/subkernel.h"
#include "ops/ring.h"

namespace tape::cuda {

inline constexpr const char* kRingEntry = "tape_ring";

struct RingSource {
  /// Its source is whole, and its arguments follow the device's Links. A Workspace argument is an offset into
  /// the workspace.
  Subkernel kernel;
  /// It starts with the FaultRecord, and must be zeros at first.
  Bytes workspace = 0;
};

/// Gives the CUDA C++ that a user's kernel was compiled from, or nothing.
using SourceOfKernel = std::function<std::string(const UserKernel&)>;

/// Throws, naming the command, if one cannot be a step. A block may have up to `most_shared` bytes.
RingSource ring_source(const RingFunction& function, const Target& target, Bytes most_shared,
                       const SourceOfKernel& source_of_kernel);

}  // namespace tape::cuda
