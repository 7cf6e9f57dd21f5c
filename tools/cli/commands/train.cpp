#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/non_finite.h"
#include "base/tensor_files/model_folder.h"
#include "ops/adapters.h"
#include "ops/collectives/twins.h"
#include "tools/cli/batches.h"
#include "tools/cli/checkpoint.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "tools/cli/overwriting.h"
#include "tools/cli/progress.h"
#include "tools/cli/training/report.h"
#include "verify/stepper.h"

namespace tape::cli {
namespace {

/// No training that can recover multiplies its loss by this much.
constexpr double kMostLossGrowth = 1e6;

volatile std::sig_atomic_t interrupted = 0;

void note_interrupt(int signal) {
  interrupted = 1;
  // A second one ends the process at once.
  std::signal(signal, SIG_DFL);
}

Json json_of(const Means& means) {
  Json json = Json::object();
  for (const auto& [name, value] : means.values()) {
    json[name] = value;
  }
  return json;
}

Batches batches_of(const Tape& tape, std::string_view name, const NamedTensors& data, std::int64_t batch,
                   const Job& job) {
  const FunctionId function = tape.function_named(name);
  Batches batches(tape, job.ranks() > 1 ? form_across_ranks(tape, function) : function, data, batch, &job);
  if (job.leads() && batches.usable() < batches.samples()) {
    say(fmt::format("note: {} has a fixed batch size, so each pass leaves out {} samples", name,
                    batches.samples() - batches.usable()));
  }
  return batches;
}

std::optional<Checkpoint> checkpoint_to_resume(const Options& options, const Job& job) {
  std::error_code ignored;
  std::optional<Checkpoint> checkpoint;
  if (options.resume && std::filesystem::exists(options.checkpoint, ignored)) {
    checkpoint = read_checkpoint(options.checkpoint);
  }
  if (options.resume && job.leads()) {
    say(checkpoint ? fmt::format("resuming after {} epochs and {} samples", checkpoint->place.epoch,
                                 checkpoint->place.position)
                   : fmt::format("note: {} does not exist yet, so training starts from the beginning",
                                 options.checkpoint));
  }
  return checkpoint;
}

bool is_of_adapter(const Metadata::value_type& entry) { return entry.first.starts_with(kAdapterPrefixKey); }

/// A run that starts afresh takes the model from --weights, and its optimizer and random stream from the
/// tape.
TensorArchive first_tensors(const Options& options, Tape& tape, const std::optional<Checkpoint>& resumed) {
  if (resumed) {
    with_context(options.checkpoint, [&] { check_resumable(*resumed, tape); });
    std::ranges::copy_if(resumed->archive.metadata, std::inserter(tape.metadata, tape.metadata.end()),
                         is_of_adapter);
    return {match_weights(tape, resumed->archive.tensors), resumed->archive.metadata};
  }
  const Weights weights = weights_beside_tape(options);
  note_adapter_prefix(tape, weights.archive.tensors);
  NamedTensors tensors = match_weights(tape, weights.archive.tensors, weights.matching);
  std::ranges::for_each(training_state_of(tape), [&](const std::string& name) { tensors.erase(name); });
  return {std::move(tensors), weights.archive.metadata};
}

struct DataSets {
  NamedTensors training;
  NamedTensors evaluation;
  /// Each completes a message about a loss that is NaN.
  std::string training_cause;
  std::string evaluation_cause;

  /// A source is compiled again if the table gives it constants.
  DataSets(const Options& options, Tape& tape, TableLayout& layout, std::uint64_t seed) {
    if (names_a_source(options) && options.weights.empty()) {
      layout.leave_open(tape, options);
    }
    training =
        load_inputs(options.inputs, tape, tape.functions[tape.function_named("train_step")], layout, true);
    if (const Strings settings = layout.close(); !settings.empty()) {
      Options fitted = options;
      fitted.settings.insert(fitted.settings.end(), settings.begin(), settings.end());
      tape = load_tape(fitted);
    }
    const Function& step = tape.functions[tape.function_named("train_step")];
    training_cause = evaluation_cause = cause_in(training, "-i");
    if (options.validation > 0) {
      evaluation = hold_out(training, sampled_inputs(tape, step, training), options.validation, seed);
    } else if (!options.evaluation.empty()) {
      evaluation =
          load_inputs(options.evaluation, tape, tape.functions[tape.function_named("evaluate")], layout);
      evaluation_cause = cause_in(evaluation, "--eval");
    }
  }

  static std::string cause_in(const NamedTensors& data, std::string_view flag) {
    const std::string row = first_row_with_nan(data, true);
    return row.empty() ? "check the data and the learning rate"
                       : fmt::format("in {}, {} is not all finite", flag, row);
  }
};

class Trainer {
 public:
  Trainer(const Options& options, const Job& job, const std::optional<Checkpoint>& resumed)
      : options_(options),
        job_(job),
        tape_(load_tape(options)),
        start_(first_tensors(options, tape_, resumed)),
        place_(resumed ? resumed->place : TrainingPlace{options.seed}),
        layout_(start_.metadata, tape_, options),
        data_(options, tape_, layout_, place_.seed),
        engine_(chosen_device(options), place_.seed),
        training_(batches_of(tape_, "train_step", data_.training, options.batch, job)),
        evaluation_(data_.evaluation.empty()
                        ? std::nullopt
                        : std::optional(batches_of(tape_, "evaluate", data_.evaluation, options.batch, job))),
        // The tensors have been accounted for.
        program_(engine_, tape_, start_.tensors, {{.partial = true}}) {}

  /// The curves of a run that fails show why.
  ExitCode run() {
    register_kernels(engine_, options_);
    engine_.set_printer([this](const std::string& line) {
      if (job_.leads() && !muted_) {
        say(line);
      }
    });
    begin();
    try {
      return train();
    } catch (const Error&) {
      write_report();
      throw;
    }
  }

 private:
  ExitCode train() {
    std::signal(SIGINT, note_interrupt);
    std::signal(SIGTERM, note_interrupt);
    Progress progress(place_, options_.epochs, job_.leads());
    if (place_.epoch >= options_.epochs) {
      report({});
      save_adapter();
      write_report();
    }
    while (place_.epoch < options_.epochs && !stops()) {
      const std::int64_t epoch = place_.epoch;
      const Means means = train_epoch(progress);
      progress.clear();
      if (!options_.checkpoint.empty() || !options_.saved_adapter.empty()) {
        check_last_step();
      }
      if (place_.epoch > epoch) {
        report(means);
      }
      save(options_.checkpoint);
      save_adapter();
      write_report();
    }
    if (stops()) {
      if (job_.leads()) {
        say(options_.checkpoint.empty()
                ? "interrupted"
                : fmt::format("interrupted; --resume goes on from {}", options_.checkpoint));
      }
      return kInterrupted;
    }
    const std::vector<std::int64_t> samples_by_rank = job_.gather(own_samples_);
    if (options_.json && job_.leads()) {
      print_json({{"device", engine_.device().info().id},
                  {"ranks", job_.ranks()},
                  {"samples_by_rank", samples_by_rank},
                  {"epochs", place_.epoch},
                  {"samples", place_.samples},
                  {"samples_per_second", progress.rate()},
                  {"train", history_.back()["train"]},
                  {"eval", history_.back()["eval"]},
                  {"history", history_}});
    }
    return kDone;
  }

  /// Every rank stops at the same step.
  bool stops() const {
    std::array<double, 1> asked = {static_cast<double>(interrupted)};
    job_.sum(asked);
    return asked[0] > 0;
  }

  void join_ranks() {
    if (job_.ranks() > 1) {
      const std::string& device = engine_.device().info().id;
      job_.require_same("the tape", read_file(options_.path).text());
      job_.require_same("the back end", device.substr(0, device.find(':')));
      job_.require_same("--batch, --epochs or --seed",
                        fmt::format("{} {} {}", options_.batch, options_.epochs, place_.seed));
      job_.require_same("the checkpoint, which all must see",
                        fmt::format("{} {}", place_.epoch, place_.position));
      for (const NamedTensors* data : {&data_.training, &data_.evaluation}) {
        job_.require_same("the data", join(*data, " ", [](const auto& entry) {
                            return std::to_string(hash_of(entry.second));
                          }));
      }
      // Each rank would otherwise train a model of its own on a part of the data.
      if (std::ranges::count(tape_.functions, std::optional(tape_.function_named("train_step")),
                             &Function::stands_for) == 0) {
        fail(ErrorCode::BadInput,
             "train_step has no collective, so it cannot train on {} ranks; use an optimizer of the library, "
             "or all_reduce",
             job_.ranks());
      }
    }
    if (job_.ranks() > 1 || options_.force_collectives) {
      engine_.set_communicator(job_.communicator());
    }
  }

  void begin() {
    const bool is_fresh = place_.samples == 0;
    if (place_.position > 0 && place_.samples != training_.usable()) {
      fail(ErrorCode::BadInput, "{} stopped within an epoch of {} samples, and there are now {}",
           options_.checkpoint, place_.samples, training_.usable());
    }
    if (!options_.saved_adapter.empty() && !tape_.metadata.contains(std::string(kLoraKey))) {
      fail(ErrorCode::BadInput, "--save-adapter needs a tape whose source calls nn.add_lora");
    }
    start_log();
    place_.samples = training_.usable();
    if (options_.learning_rate) {
      set_learning_rate(*options_.learning_rate);
    }
    if (is_fresh && std::ranges::count(tape_.functions, "observe", &Function::name) > 0) {
      // Every rank sees all the data, in batches of its usual size.
      Batches batches(tape_, tape_.function_named("observe"), data_.training,
                      divide_rounding_up(options_.batch, job_.ranks()));
      pass_over(batches);
    }
    join_ranks();
    job_.share_tensors(engine_, tape_, true);
  }

  /// Every rank listens, since all must sum the same figures.
  void start_log() {
    if (options_.log.empty() && options_.report.empty()) {
      return;
    }
    log_.emplace(job_.leads() ? options_.log : "", place_, job_.leads() && !options_.report.empty());
    training_.listen_to_steps(tape_, [this](std::int64_t samples, const Strings& names,
                                            std::span<const double> values) {
      Figures figures;
      for (const std::string& name : names) {
        const bool is_rate = name.ends_with(kScheduledSuffix);
        figures.emplace_back(name.substr(0, is_rate ? name.rfind('.') : name.size()), values[figures.size()]);
      }
      log_->add_step(place_.epoch + 1, samples, figures);
    });
  }

  void write_report() const {
    if (log_ && job_.leads() && !options_.report.empty()) {
      write_file(options_.report, training_report(options_.path, log_->curves()));
    }
  }

  void save_adapter() {
    if (job_.leads() && !options_.saved_adapter.empty()) {
      const std::filesystem::path folder = options_.saved_adapter;
      const SavedAdapter adapter =
          adapter_of(tape_, [&](const std::string& name) { return engine_.store().read(name); });
      write_file(folder / kAdapterFile, [&](const ByteSink& sink) {
        encode_safetensors({adapter.tensors, {{"format", "pt"}}}, sink);
      });
      write_file(folder / kAdapterConfigFile, adapter.config);
    }
  }

  void set_learning_rate(double rate) {
    bool found = false;
    for (const Buffer& buffer : tape_.buffers) {
      if (buffer.persists() && (buffer.name == "lr" || buffer.name.ends_with(".lr"))) {
        engine_.store().write(buffer.name,
                              HostTensor::full(evaluate(buffer.shape), Scalar::of(buffer.type, rate)));
        found = true;
      }
    }
    if (!found) {
      fail(ErrorCode::BadInput, "--lr needs state named lr, as the library's optimizers have");
    }
  }

  Means pass_over(Batches& batches) {
    Means means;
    batches.run(engine_, program_, 0, means);
    return means;
  }

  void save(const std::string& path) {
    if (job_.leads() && !path.empty()) {
      TensorArchive archive{program_.read_persistent()};
      layout_.record(tape_, archive.metadata);
      std::ranges::copy_if(tape_.metadata, std::inserter(archive.metadata, archive.metadata.end()),
                           is_of_adapter);
      write_checkpoint(path, {archive, place_});
    }
  }

  Means train_epoch(Progress& progress) {
    Means means;
    training_.shuffle(place_.seed, place_.epoch);
    const std::int64_t first = place_.position;
    training_.run(engine_, program_, first, means, [&](std::int64_t samples, std::int64_t own) {
      if (log_) {
        log_->flush();
      }
      if (const std::optional<std::int64_t> until = means.samples_to_nan()) {
        progress.clear();
        fail(ErrorCode::BadInput, "the loss became NaN in epoch {}, after {} samples; {}", place_.epoch + 1,
             first + *until, data_.training_cause);
      }
      place_.position += samples;
      own_samples_ += own;
      progress.advance(samples, place_, means);
      return !stops();
    });
    first_loss_ = first_loss_ ? first_loss_ : means.first_loss();
    if (place_.position == place_.samples) {
      place_.position = 0;
      ++place_.epoch;
    }
    return means;
  }

  /// A step's loss is that of the weights before it, so the last step is tried by one more, which is then
  /// undone.
  void check_last_step() {
    NamedTensors state;
    std::string problem;
    for (const Buffer& buffer : tape_.buffers) {
      if (buffer.storage == BufferClass::State) {
        const HostTensor& tensor = state[buffer.name] = engine_.store().read(buffer.name);
        const bool is_ruined = buffer.parameter && std::ranges::count(rows_with_nan(tensor), true) > 0;
        problem = is_ruined ? fmt::format("'{}' has a NaN", buffer.name) : problem;
      }
    }
    muted_ = true;
    const double loss = training_.run_first(engine_, program_).loss().value_or(0);
    muted_ = false;
    std::ranges::for_each(state,
                          [&](const auto& entry) { engine_.store().write(entry.first, entry.second); });
    if (!std::isfinite(loss) || loss > kMostLossGrowth * std::max(std::abs(first_loss_.value_or(0)), 1.0)) {
      problem = fmt::format("the loss has gone from {:.4g} to {:.4g}", first_loss_.value_or(0), loss);
    }
    if (!problem.empty()) {
      fail(ErrorCode::BadInput, "training has diverged: {}, so {} is left as it was; {}", problem,
           options_.checkpoint.empty() ? options_.saved_adapter : options_.checkpoint, data_.training_cause);
    }
  }

  void report(const Means& trained) {
    if (evaluation_) {
      // Such state as a batch norm's running figures follows each rank's own samples.
      job_.share_tensors(engine_, tape_, false);
    }
    const Means evaluated = evaluation_ ? pass_over(*evaluation_) : Means();
    if (log_ && evaluation_ && !trained.values().empty()) {
      log_->add_evaluation(place_.epoch, evaluated.values());
      log_->flush();
    }
    if (!options_.best.empty() && !evaluated.loss()) {
      fail(ErrorCode::BadInput, "--best needs evaluate to have a scalar output named loss");
    }
    if (!options_.best.empty() && !std::isfinite(evaluated.loss().value_or(0))) {
      save(options_.checkpoint);
      fail(ErrorCode::BadInput, "the loss of evaluate is {} after epoch {}, so --best cannot judge it; {}",
           evaluated.loss().value_or(0), place_.epoch, data_.evaluation_cause);
    }
    if (evaluated.loss() && *evaluated.loss() < place_.best_loss) {
      place_.best_loss = *evaluated.loss();
      save(options_.best);
    }
    history_.push_back({{"epoch", place_.epoch}, {"train", json_of(trained)}, {"eval", json_of(evaluated)}});
    if (!options_.json && job_.leads()) {
      print(fmt::format("epoch {}: {}{}\n", place_.epoch,
                        trained.values().empty() ? "done" : "train " + means_text(trained),
                        evaluation_ ? "; eval " + means_text(evaluated) : ""));
    }
  }

  const Options& options_;
  const Job& job_;
  Tape tape_;
  TensorArchive start_;
  /// A fresh start has no samples yet.
  TrainingPlace place_;
  TableLayout layout_;
  DataSets data_;
  Engine engine_;
  Batches training_;
  std::optional<Batches> evaluation_;
  Program program_;
  std::optional<TrainingLog> log_;
  std::int64_t own_samples_ = 0;
  /// While a step runs that will be undone.
  bool muted_ = false;
  /// That of this run's first step.
  std::optional<double> first_loss_;
  Json history_ = Json::array();
};

}  // namespace

ExitCode train_command(const Options& options) {
  Job job;
  const auto train = [&] {
    if (!options.best.empty() && options.evaluation.empty() && options.validation == 0) {
      fail(ErrorCode::BadInput, "--best needs --eval or --validation");
    }
    const std::optional<Checkpoint> resumed = checkpoint_to_resume(options, job);
    const std::unique_ptr<ReservedOutputs> reserved =
        job.leads() ? reserve_outputs(options, resumed ? &resumed->place : nullptr) : nullptr;
    Options own = job.with_own_device(options);
    own.resumed_metadata = resumed ? std::optional(resumed->archive.metadata) : std::nullopt;
    return Trainer(own, job, resumed).run();
  };
  const ExitCode code = job.ranks() > 1 ? with_context(fmt::format("rank {}", job.rank()), train) : train();
  job.finish();
  return code;
}

}  // namespace tape::cli
