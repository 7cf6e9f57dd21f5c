// The candidates that the kernel printer serves. They take any sizes, strides and types.
#include "ops/codegen/fallbacks.h"
#include "ops/cuda/kernels/candidate.h"
#include "ops/cuda/kernels/kernel_launcher.h"

namespace tape::cuda {
namespace {

Plan printed(const Kernel& kernel, const Request& request) {
  Launch launch{.work = {}, .accesses = accesses_of(kernel), .faults = can_fault(kernel), .streams = true};
  // A subkernel starts early and may share a launch, but a large kernel gains more from `__restrict__`
  // pointers.
  if (std::optional<Subkernel> subkernel = is_small(launch.accesses, request.block)
                                               ? as_subkernel(kernel, request.block, request.target)
                                               : std::nullopt) {
    launch.work = std::vector{std::move(*subkernel)};
  } else {
    launch.work = std::make_unique<KernelLauncher>(kernel, request.block, request.target.limits);
  }
  return Plan(std::move(launch));
}

}  // namespace

Proposal propose_generated(const Request& request) {
  const auto* kernel = request.as<Kernel>();
  if (kernel == nullptr) {
    return Declined();
  }
  Plan plan = printed(*kernel, request);
  plan.batch_invariant = request.block.batch_invariant;
  return plan;
}

/// A matmul as a reduction, with no tiling.
Proposal propose_naive_gemm(const Request& request) {
  const auto* matmul = request.as<Matmul>();
  return matmul != nullptr
             ? Proposal(printed(product_as_kernel(*matmul, request.type_of(matmul->product)), request))
             : Declined();
}

}  // namespace tape::cuda
