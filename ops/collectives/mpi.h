// Ranks that Open MPI joins. The library loads when one of these is first called.
#pragma once

#include "ops/collectives/communicator.h"

namespace tape {

/// A copy of a host's MPI_Comm. All its ranks must call this.
std::shared_ptr<Communicator> mpi_communicator(void* communicator, void* nccl = nullptr);

/// MPI's world, in a process that has not started MPI itself. A process that ends without finish() ends the
/// job.
class MpiJob {
 public:
  /// Whether a launcher such as mpirun started this process. Throws if one that Open MPI cannot join
  /// started several.
  static bool is_launched();

  MpiJob();

  const std::shared_ptr<Communicator>& world() const { return world_; }
  /// Among the ranks on this machine.
  int local_rank() const { return local_rank_; }
  void finish();

 private:
  std::shared_ptr<Communicator> world_;
  int local_rank_ = 0;
};

}  // namespace tape
