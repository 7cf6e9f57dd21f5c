// Feeds the rows of a data set to a function a batch at a time, and averages its scalar outputs.
#pragma once

#include "tools/cli/job.h"

namespace tape::cli {

/// Each scalar output, weighted by batch size.
class Means {
 public:
  void add(const std::vector<std::pair<std::string, double>>& values, std::int64_t samples);
  std::vector<std::pair<std::string, double>> values() const;
  std::optional<double> loss() const;

 private:
  std::vector<std::pair<std::string, double>> sums_;
  std::int64_t samples_ = 0;
};

/// Moves a seeded choice of `share` of the rows out of `data`, and gives those.
NamedTensors hold_out(NamedTensors& data, double share, std::uint64_t seed);

class Batches {
 public:
  /// `data` has every input, each with one row for each sample. A scalar input is the same in every batch.
  /// With a `job`, its ranks share each batch.
  Batches(const Tape& tape, FunctionId function, NamedTensors data, std::int64_t batch,
          const Job* job = nullptr);

  std::int64_t samples() const { return samples_; }
  /// The samples of an epoch: all, unless the function's batch size is fixed and some are left over.
  std::int64_t usable() const { return usable_; }

  /// The samples that this rank has run.
  std::int64_t own_samples() const { return own_samples_; }

  /// The order depends only on the seed and the epoch. Until this is called, it is that of the data.
  void shuffle(std::uint64_t seed, std::int64_t epoch);

  /// Runs the batch that starts at `position`, adds its outputs to `means`, and gives its size.
  std::int64_t run(Engine& engine, Program& program, std::int64_t position, Means& means);

  /// Runs every batch in order, and joins each output's rows.
  NamedTensors outputs_for_all(Engine& engine, Program& program);

 private:
  int ranks() const { return job_ != nullptr ? job_->ranks() : 1; }
  Share share_of(std::int64_t size) const;

  const Job* job_;
  std::int64_t own_samples_ = 0;
  FunctionId function_;
  NamedTensors data_;
  std::int64_t batch_;
  std::int64_t samples_ = -1;
  std::int64_t usable_ = 0;
  std::vector<std::int64_t> order_;
};

}  // namespace tape::cli
