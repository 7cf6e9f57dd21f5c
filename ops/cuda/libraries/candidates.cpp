// The candidates that NVIDIA's libraries and users' own kernels serve.
#include "ops/cuda/kernels/candidate.h"
#include "ops/cuda/libraries/library_epilogue.h"
#include "ops/definitions/op_definition.h"

namespace tape::cuda {
namespace {

Proposal plan_of(LauncherOrDeclined launcher, Accesses accesses, bool fuses_epilogue = false) {
  if (!launcher) {
    return launcher.declined();
  }
  return Plan({std::move(*launcher), std::move(accesses)}, fuses_epilogue);
}

}  // namespace

Proposal propose_blas_with_epilogue(const Request& request) {
  const auto* matmul = request.as<Matmul>();
  if (matmul == nullptr || !matmul->epilogue) {
    return Declined();
  }
  const std::optional<LibraryEpilogue> epilogue = match_epilogue(*matmul, request.block);
  if (!epilogue) {
    return decline("the epilogue is more than a bias, a residual and a ReLU");
  }
  Accesses accesses = request.command().accesses;
  std::erase(accesses.reads, matmul->product.buffer);
  std::erase(accesses.writes, matmul->product.buffer);
  return plan_of(request.libraries.blas(*matmul, *epilogue, request.block), accesses, true);
}

Proposal propose_blas(const Request& request) {
  const auto* matmul = request.as<Matmul>();
  if (matmul == nullptr) {
    return Declined();
  }
  return plan_of(request.libraries.blas(*matmul, {matmul->product}, request.block),
                 accesses_of(Matmul{matmul->left, matmul->right, matmul->product}));
}

Proposal propose_cudnn(const Request& request) {
  const auto* composite = request.as<Composite>();
  if (composite == nullptr) {
    return Declined();
  }
  return plan_of(request.libraries.cudnn(*composite, request.block), request.command().accesses);
}

Proposal propose_nccl(const Request& request) {
  if (!is_collective(request.command().operation)) {
    return Declined();
  }
  Proposal proposal =
      plan_of(request.libraries.nccl(*request.as<Composite>(), request.block), request.command().accesses);
  if (proposal) {
    proposal->launches[0].background = true;
  }
  return proposal;
}

Proposal propose_user_kernel(const Request& request) {
  const auto* call = request.as<Call>();
  if (call == nullptr) {
    return Declined();
  }
  return plan_of(request.libraries.user_kernel(*call, request.block), request.command().accesses);
}

}  // namespace tape::cuda
