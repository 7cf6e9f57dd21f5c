// A step that launches subkernels one after another, for an algorithm of several passes over one workspace.
#pragma once

#include "ops/cuda/kernels/subkernel_launcher.h"

namespace tape::cuda {

class SubkernelSequence final : public Launcher {
 public:
  /// `writes` are the buffers that any of the subkernels writes.
  SubkernelSequence(std::vector<Subkernel> subkernels, Bytes workspace, const std::vector<BufferId>& writes,
                    bool dependent_launch);

  bool is_made_of_subkernels() const override { return true; }
  void overlap(const std::function<bool(BufferId)>& is_settled) override { passes_[0].overlap(is_settled); }

  std::vector<std::string> take_sources() override;
  void use_functions(std::span<const CUfunction> functions) override;

  Bytes workspace() const override { return workspace_; }
  void bind(const Bindings& bindings, Placement workspace) override;
  void enqueue(CUstream stream) override;
  void enqueue_alone(CUstream stream) override;

 private:
  std::vector<SubkernelLauncher> passes_;
  Bytes workspace_;
};

}  // namespace tape::cuda
