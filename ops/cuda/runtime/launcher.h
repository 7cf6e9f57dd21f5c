// One step of a block, ready to be put on a stream. Callers make the context current.
#pragma once

#include "ops/cuda/runtime/driver.h"

namespace tape::cuda {

class Launcher {
 public:
  virtual ~Launcher() = default;

  /// The sources of the kernels that it generates, once. A block's are compiled together, and each launcher
  /// is given its own before it is used.
  virtual std::vector<std::string> take_sources() { return {}; }
  virtual void use_functions(std::span<const CUfunction> /*functions*/) {}

  /// If so, it lets the next launch start only once all before its own have ended.
  virtual bool is_made_of_subkernels() const { return false; }
  /// Lets it start before the launch ahead of it ends, if it can. `is_settled` says whether a buffer is
  /// complete then.
  virtual void overlap(const std::function<bool(BufferId)>& /*is_settled*/) {}

  virtual Bytes workspace() const = 0;
  virtual void bind(const Bindings& bindings, Placement workspace) = 0;
  virtual void enqueue(CUstream stream) = 0;
  /// The same, but starting only once the work ahead of it has ended.
  virtual void enqueue_alone(CUstream stream) { enqueue(stream); }
};

}  // namespace tape::cuda
