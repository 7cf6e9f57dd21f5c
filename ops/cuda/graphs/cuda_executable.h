// A block as launches, recorded into one CUDA graph.
#pragma once

#include "ops/cuda/kernels/candidate.h"
#include "ops/cuda/libraries/blas.h"
#include "ops/cuda/libraries/cudnn.h"
#include "ops/cuda/libraries/nccl.h"

namespace tape::cuda {

/// What a device lends to its executables.
struct Resources final : Libraries {
  Resources(std::shared_ptr<Context> opened, const DeviceOptions& chosen);

  Target target() const { return Target(context->gpu(), options.tf32); }

  LauncherOrDeclined blas(const Matmul& matmul, const LibraryEpilogue& epilogue,
                          const Block& block) override {
    return blas_library.prepare(matmul, epilogue, block);
  }
  LauncherOrDeclined cudnn(const Composite& composite, const Block& block) override {
    return cudnn_library.prepare(composite, block);
  }
  LauncherOrDeclined nccl(const Composite& collective, const Block& block) override;
  LauncherOrDeclined user_kernel(const Call& call, const Block& block) override;

  std::shared_ptr<Context> context;
  DeviceOptions options;
  Owned<CUstream> own_stream;
  /// Where work goes: `own_stream`, or the caller's.
  CUstream stream = own_stream.get();
  /// Only for recording graphs.
  std::vector<Owned<CUstream>> lanes;
  Blas blas_library;
  Cudnn cudnn_library;
  std::optional<Nccl> ranks;
};

std::unique_ptr<Executable> prepare_block(const Block& block, Resources& resources);

/// `block` is from prepare_block, and is bound.
Owned<CUgraph> record_block(Executable& block);

}  // namespace tape::cuda
