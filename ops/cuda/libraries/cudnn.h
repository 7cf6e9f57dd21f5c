// Convolution and attention on cuDNN, which loads when the first of them is prepared.
#pragma once

#include <map>

#include "ops/cuda/runtime/launcher.h"

namespace tape::cuda {

/// The source of the kernel that passes attention's lengths to the library.
std::string lengths_source();

class Cudnn {
 public:
  Cudnn(std::shared_ptr<Context> context, const DeviceOptions& options)
      : context_(std::move(context)), options_(options) {}

  /// Nothing if cuDNN is absent or turned off, or has no engine for this that gives the same bits on every
  /// run.
  std::unique_ptr<Launcher> prepare(const Composite& composite, const Block& block);

  /// Empty until it is loaded.
  std::string version() const;

 private:
  struct Plans;

  std::shared_ptr<Context> context_;
  DeviceOptions options_;
  std::shared_ptr<Plans> plans_;
};

}  // namespace tape::cuda
