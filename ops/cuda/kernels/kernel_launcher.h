// A step that launches generated kernels.
#pragma once

#include "ops/codegen/kernel_printer.h"
#include "ops/cuda/runtime/launcher.h"

namespace tape::cuda {

/// The 64 bits that a kernel is given for a parameter.
std::uint64_t argument_for(KernelParameter::Kind kind, std::int64_t value, const Bindings& bindings,
                           Placement workspace);

class KernelLauncher final : public Launcher {
 public:
  KernelLauncher(const Kernel& kernel, const Block& block, const GpuLimits& limits);

  std::vector<std::string> take_sources() override;
  void use_functions(std::span<const CUfunction> functions) override;

  Bytes workspace() const override { return workspace_; }
  void bind(const Bindings& bindings, Placement workspace) override;
  void enqueue(CUstream stream) override;

 private:
  struct Launch {
    PrintedKernel printed;
    CUfunction function = nullptr;
    std::vector<std::uint64_t> arguments = {};
    std::vector<void*> argument_addresses = {};
  };

  std::vector<Launch> launches_;
  Bytes workspace_;
};

}  // namespace tape::cuda
