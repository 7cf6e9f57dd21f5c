// One step of a block, ready to be put on a stream. Callers make the context current.
#pragma once

#include "ops/cuda/driver.h"

namespace tape::cuda {

class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual Bytes workspace() const = 0;
  virtual void bind(const Bindings& bindings, Placement workspace) = 0;
  virtual void enqueue(CUstream stream) = 0;
};

}  // namespace tape::cuda
