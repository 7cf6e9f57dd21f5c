// Matrix products on cuBLASLt, which loads when the first one is prepared.
#pragma once

#include "ops/cuda/kernels/candidate.h"
#include "ops/cuda/libraries/library_epilogue.h"

struct cublasLtContext;

namespace tape::cuda {

class Blas {
 public:
  Blas(std::shared_ptr<Context> context, bool tf32) : context_(std::move(context)), tf32_(tf32) {}

  /// The product with `epilogue` applied.
  /// The algorithm depends only on the problem, the library and the GPU, so results repeat.
  LauncherOrDeclined prepare(const Matmul& matmul, const LibraryEpilogue& epilogue, const Block& block);

  /// Empty until it is loaded.
  std::string version() const;

 private:
  std::shared_ptr<Context> context_;
  bool tf32_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace tape::cuda
