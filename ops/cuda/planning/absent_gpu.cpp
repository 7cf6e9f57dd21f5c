#include "ops/cuda/planning/absent_gpu.h"

#include "ops/cuda/libraries/cudnn.h"

namespace tape::cuda {
namespace {

class StandInLauncher final : public Launcher {
 public:
  Bytes workspace() const override { return 0; }
  void bind(const Bindings& /*bindings*/, Placement /*workspace*/) override {}
  void enqueue(CUstream /*stream*/) override {}
};

LauncherOrDeclined stand_in() { return {std::make_unique<StandInLauncher>()}; }

}  // namespace

LauncherOrDeclined AbsentGpu::blas(const Matmul& matmul, const LibraryEpilogue& /*epilogue*/,
                                   const Block& block) {
  if ((product_of(matmul.product.shape) * matmul.left.shape[2]).evaluate(block.symbols) == 0) {
    return decline("an operand is empty");
  }
  return has_blas_ ? stand_in() : decline("it is turned off");
}

LauncherOrDeclined AbsentGpu::cudnn(const Composite& composite, const Block& block) {
  std::optional<Declined> declined = Cudnn::never_takes(composite, block, has_cudnn_);
  return declined ? std::move(*declined) : stand_in();
}

LauncherOrDeclined AbsentGpu::nccl(const Composite& /*collective*/, const Block& /*block*/) {
  return stand_in();
}

LauncherOrDeclined AbsentGpu::user_kernel(const Call& /*call*/, const Block& /*block*/) { return stand_in(); }

}  // namespace tape::cuda
