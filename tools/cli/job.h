// The processes that train together: those that mpirun started, or this one alone.
#pragma once

#include "ops/collectives/mpi.h"
#include "tools/cli/commands.h"
#include "vm/running/program.h"

namespace tape::cli {

class Job {
 public:
  Job();

  int rank() const { return ranks_->rank(); }
  int ranks() const { return ranks_->ranks(); }
  /// The first rank reports, and writes files.
  bool leads() const { return rank() == 0; }
  const std::shared_ptr<Communicator>& communicator() const { return ranks_; }

  /// `options` with the GPU that this rank's place on its machine picks, unless they name one by number.
  Options with_own_device(Options options) const;

  // Every rank must call these.

  /// Throws, naming a rank and `what`, unless all have the same `value`.
  void require_same(std::string_view what, std::string_view value) const;
  void sum(std::span<double> values) const;
  std::vector<std::int64_t> gather(std::int64_t own) const;
  /// Gives every rank the first one's constants and state, or only the state that is not a parameter.
  void share_tensors(Engine& engine, const Tape& tape, bool all) const;
  void finish();

 private:
  std::optional<MpiJob> mpi_;
  std::shared_ptr<Communicator> ranks_ = std::make_shared<Communicator>();
};

}  // namespace tape::cli
