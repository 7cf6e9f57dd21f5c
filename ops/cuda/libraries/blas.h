// Matrix products on cuBLASLt, which loads when the first one is prepared.
#pragma once

#include "ops/cuda/libraries/library_epilogue.h"
#include "ops/cuda/runtime/launcher.h"

struct cublasLtContext;

namespace tape::cuda {

class Blas {
 public:
  Blas(std::shared_ptr<Context> context, bool tf32) : context_(std::move(context)), tf32_(tf32) {}

  /// The product with `epilogue` applied, or nothing if the library cannot take these sizes and strides.
  /// The algorithm depends only on the problem, the library and the GPU, so results repeat.
  std::unique_ptr<Launcher> prepare(const Matmul& matmul, const LibraryEpilogue& epilogue,
                                    const Block& block);

  /// Empty until it is loaded.
  std::string version() const;

 private:
  std::shared_ptr<Context> context_;
  bool tf32_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace tape::cuda
