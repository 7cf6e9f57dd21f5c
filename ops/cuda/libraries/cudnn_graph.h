// The one door to NVIDIA's cuDNN front end, whose headers are large. Callers make the context current.
#pragma once

#include "ops/cuda/runtime/driver.h"
#include "ops/registry.h"

namespace tape::cuda {

struct CudnnTensor {
  DType type;
  Shape shape;
  Shape strides;

  auto operator<=>(const CudnnTensor&) const = default;
};

/// A composite with its sizes known.
struct CudnnProblem {
  std::string name;
  Attributes attributes;
  /// The inputs, and then the outputs.
  std::vector<CudnnTensor> tensors;
  /// Whether others like it will follow, which should share its kernels.
  bool sizes_vary;

  auto operator<=>(const CudnnProblem&) const = default;
};

class CudnnGraph {
 public:
  virtual ~CudnnGraph() = default;
  virtual Bytes workspace() const = 0;
  /// One pointer for each tensor.
  virtual void execute(CUstream stream, std::span<void* const> pointers, void* workspace) = 0;
};

using GraphOrDeclined = OrDeclined<std::shared_ptr<CudnnGraph>>;

class CudnnLibrary {
 public:
  static OrDeclined<std::shared_ptr<CudnnLibrary>> open(const std::shared_ptr<Context>& context, bool tf32);

  virtual ~CudnnLibrary() = default;
  virtual std::string version() const = 0;
  virtual GraphOrDeclined plan(const CudnnProblem& problem) = 0;
};

}  // namespace tape::cuda
