// Feeds the rows of a data set to a function a batch at a time, and averages its scalar outputs.
#pragma once

#include "tools/cli/job.h"

namespace tape::cli {

/// Each scalar output, weighted by batch size.
class Means {
 public:
  void add(const Strings& names, std::span<const double> values, std::int64_t samples);
  std::vector<std::pair<std::string, double>> values() const;
  std::optional<double> loss() const;
  std::optional<double> first_loss() const { return first_loss_; }
  /// The samples up to the end of the first batch whose loss was NaN.
  std::optional<std::int64_t> samples_to_nan() const { return samples_to_nan_; }

 private:
  Strings names_;
  std::vector<double> sums_;
  std::int64_t samples_ = 0;
  std::optional<double> first_loss_;
  std::optional<std::int64_t> samples_to_nan_;
};

/// The inputs that have a row for each sample: those whose first dimension is the batch's. That is the first
/// dimension of the first output that shares one with an input, or else of the first input that has any.
Strings sampled_inputs(const Tape& tape, const Function& function, const NamedTensors& data);

/// Moves a seeded choice of `share` of the rows of `sampled` out of `data`. It gives those, and the other
/// tensors.
NamedTensors hold_out(NamedTensors& data, const Strings& sampled, double share, std::uint64_t seed);

class Batches {
 public:
  /// `data` has every input. One that is not sampled is the same in every batch. With a `job`, its ranks
  /// share each batch.
  Batches(const Tape& tape, FunctionId function, NamedTensors data, std::int64_t batch,
          const Job* job = nullptr);

  std::int64_t samples() const { return samples_; }
  /// The samples of an epoch: all, unless the function's batch size is fixed and some are left over.
  std::int64_t usable() const { return usable_; }

  /// The order depends only on the seed and the epoch. Until this is called, it is that of the data.
  void shuffle(std::uint64_t seed, std::int64_t epoch);

  /// Given the samples that have just been run, and those of them that this rank ran. It says whether to go
  /// on.
  using Listener = std::function<bool(std::int64_t samples, std::int64_t own)>;

  /// From now on, run() gives `listener` the scalar outputs of each step, and then the learning rates that it
  /// used.
  using StepListener =
      std::function<void(std::int64_t samples, const Strings& names, std::span<const double> values)>;
  void listen_to_steps(const Tape& tape, StepListener listener);

  /// Runs the batches from `position` on, and adds their outputs to `means`. Steps are launched in bursts of
  /// some milliseconds, with one upload, one download and one wait each, while the host gathers the next
  /// burst's rows.
  void run(Engine& engine, Program& program, std::int64_t position, Means& means,
           const Listener& listener = {});
  /// Runs only the first batch.
  Means run_first(Engine& engine, Program& program);

  /// Runs every batch in order, and joins each output's rows.
  NamedTensors outputs_for_all(Engine& engine, Program& program);

 private:
  struct Step {
    Share share;
    std::span<const std::int64_t> rows;
  };
  using Burst = std::vector<Step>;

  /// Each step has a slot of `step_bytes` for its inputs, and one of 8 bytes for each scalar output.
  struct Staging {
    Bytes step_bytes = 0;
    std::int64_t capacity = 0;
    std::array<std::shared_ptr<void>, 2> pinned_inputs = {};
    std::shared_ptr<void> pinned_outputs = {};
    std::shared_ptr<Memory> inputs = {};
    std::shared_ptr<Memory> outputs = {};
  };

  int ranks() const { return job_ != nullptr ? job_->ranks() : 1; }
  Step step_at(std::int64_t position) const;
  Bytes slot_bytes(const std::string& input) const;
  void write_whole_inputs(Engine& engine) const;
  void make_staging(Device& device);
  /// Plans the steps from `position` up to `end`, or as many as a burst has, and gathers their rows.
  Burst gather(std::int64_t position, std::int64_t end, std::size_t side) const;
  void launch(Engine& engine, Program& program, const Burst& burst, std::size_t side) const;
  void collect(const Burst& burst, double microseconds, Means& means);
  void run_range(Engine& engine, Program& program, std::int64_t position, std::int64_t end, Means& means,
                 const Listener& listener);

  const Job* job_;
  FunctionId function_;
  NamedTensors data_;
  Strings sampled_;
  Strings whole_;
  /// The scalar outputs, and then any rates, which are not averaged.
  Strings scalars_;
  std::size_t averaged_ = 0;
  std::vector<DType> scalar_types_;
  std::optional<FunctionId> rates_;
  StepListener step_listener_;
  std::int64_t batch_;
  std::int64_t samples_ = -1;
  std::int64_t usable_ = 0;
  std::vector<std::int64_t> order_;
  Staging staging_;
  std::int64_t burst_steps_ = 1;
};

}  // namespace tape::cli
