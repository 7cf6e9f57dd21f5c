// Plans for a GPU that is not present.
#pragma once

#include "ops/cuda/planning/step_plan.h"

namespace tape::cuda {

/// cuBLASLt and cuDNN cannot be asked without the card, so each is taken to accept whatever Tape would offer
/// it. Their steps launch nothing.
class AbsentGpu final : public KernelChooser, private Libraries {
 public:
  AbsentGpu(const Target& target, bool has_blas, bool has_cudnn)
      : target_(target), has_blas_(has_blas), has_cudnn_(has_cudnn) {}

  bool supports(const Composite& composite, const Block& block) override {
    return has_kernel_for(composite, block, target_, *this);
  }
  std::vector<KernelChoice> explain(const Block& block) override { return plan(block).choices; }
  PlannedSteps plan(const Block& block) { return plan_steps(block, target_, *this, true); }

 private:
  LauncherOrDeclined blas(const Matmul& matmul, const LibraryEpilogue& epilogue, const Block& block) override;
  LauncherOrDeclined cudnn(const Composite& composite, const Block& block) override;
  LauncherOrDeclined nccl(const Composite& collective, const Block& block) override;
  LauncherOrDeclined user_kernel(const Call& call, const Block& block) override;

  Target target_;
  bool has_blas_;
  bool has_cudnn_;
};

}  // namespace tape::cuda
