// A block as launches, recorded into one CUDA graph.
#pragma once

#include "ops/cuda/kernels/part.h"
#include "ops/cuda/libraries/blas.h"
#include "ops/cuda/libraries/cudnn.h"
#include "ops/cuda/libraries/nccl.h"

namespace tape::cuda {

/// What a device lends to its executables.
struct Resources {
  Resources(std::shared_ptr<Context> opened, const DeviceOptions& chosen);

  Target target() const { return {context->limits(), context->architecture(), options.tf32}; }

  std::shared_ptr<Context> context;
  DeviceOptions options;
  Owned<CUstream> own_stream;
  /// Where work goes: `own_stream`, or the caller's.
  CUstream stream = own_stream.get();
  /// Only for recording graphs.
  std::vector<Owned<CUstream>> lanes;
  Blas blas;
  Cudnn cudnn;
  std::optional<Nccl> nccl;
};

std::unique_ptr<Executable> prepare_block(const Block& block, Resources& resources);

/// `block` is from prepare_block, and is bound.
Owned<CUgraph> record_block(Executable& block);

}  // namespace tape::cuda
