// Convolution and attention on cuDNN, which loads when the first of them is prepared.
#pragma once

#include <map>

#include "ops/cuda/kernels/candidate.h"

namespace tape::cuda {

class Cudnn {
 public:
  Cudnn(std::shared_ptr<Context> context, const DeviceOptions& options)
      : context_(std::move(context)), options_(options) {}

  /// The reasons to decline that need no GPU.
  static std::optional<Declined> never_takes(const Composite& composite, const Block& block, bool enabled);

  /// It also declines if cuDNN is absent, or has no engine for this that gives the same bits on every run.
  LauncherOrDeclined prepare(const Composite& composite, const Block& block);

  /// Empty until it is loaded.
  std::string version() const;

 private:
  struct Plans;

  std::shared_ptr<Context> context_;
  DeviceOptions options_;
  std::shared_ptr<Plans> plans_;
};

}  // namespace tape::cuda
