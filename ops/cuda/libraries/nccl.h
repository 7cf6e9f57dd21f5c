// Collectives on NCCL, which loads when an engine is given its ranks.
#pragma once

#include "ops/collectives/communicator.h"
#include "ops/cuda/runtime/launcher.h"

namespace tape::cuda {

class Nccl {
 public:
  /// Uses the ranks' own ncclComm_t, or makes one. All the ranks must call this.
  Nccl(const std::shared_ptr<Context>& context, Communicator& ranks);

  /// The launcher keeps the communicator alive.
  std::unique_ptr<Launcher> prepare(const Composite& collective, const Block& block) const;
  static std::string version();

 private:
  std::shared_ptr<void> communicator_;
};

}  // namespace tape::cuda
