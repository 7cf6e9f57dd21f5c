

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "schema/file.h"
#include "tools/cli/batches.h"
#include "tools/cli/checkpoint.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"

namespace tape::cli {
namespace {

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

Batches batches_of(const Tape& tape, std::string_view name, const NamedTensors& data, std::int64_t batch) {
  Batches batches(tape, tape.function_named(name), data, batch);
  if (batches.usable() < batches.samples()) {
    say(fmt::format("note: {} has a fixed batch size, so each pass leaves out {} samples", name,
                    batches.samples() - batches.usable()));
  }
  return batches;
}

/// A fresh start has no samples yet.
Checkpoint starting_point(const Options& options, const Tape& tape) {
  std::error_code ignored;
  for (const std::string& path : {options.checkpoint, options.best}) {
    if (!path.empty()) {
      check_writable(path);
    }
  }
  if (!options.best.empty() &&
      (options.best == options.checkpoint || (options.evaluation.empty() && options.validation == 0))) {
    fail(ErrorCode::BadInput, "--best needs a file of its own, and --eval or --validation");
  }
  if (!options.resume || !std::filesystem::exists(options.checkpoint, ignored)) {
    if (options.resume) {
      say(fmt::format("note: {} does not exist yet, so training starts from the beginning",
                      options.checkpoint));
    }
    return {load_weights(options), {options.seed}};
  }
  Checkpoint checkpoint = read_checkpoint(options.checkpoint, tape);
  say(fmt::format("resuming after {} epochs and {} samples", checkpoint.place.epoch,
                  checkpoint.place.position));
  return checkpoint;
}

struct DataSets {
  NamedTensors training;
  NamedTensors evaluation;

  DataSets(const Options& options, const Tape& tape, TableLayout& layout, std::uint64_t seed)
      : training(load_inputs(options.inputs, tape, tape.functions[tape.function_named("train_step")], layout,
                             true)) {
    if (options.validation > 0) {
      evaluation = hold_out(training, options.validation, seed);
    } else if (!options.evaluation.empty()) {
      evaluation =
          load_inputs(options.evaluation, tape, tape.functions[tape.function_named("evaluate")], layout);
    }
  }
};

class Trainer {
 public:
  explicit Trainer(const Options& options)
      : options_(options),
        tape_(load_tape(options)),
        start_(starting_point(options, tape_)),
        layout_(start_.archive.metadata, options.columns),
        data_(options, tape_, layout_, place_.seed),
        training_(batches_of(tape_, "train_step", data_.training, options.batch)),
        evaluation_(data_.evaluation.empty()
                        ? std::nullopt
                        : std::optional(batches_of(tape_, "evaluate", data_.evaluation, options.batch))),
        engine_(chosen_device(options), place_.seed),
        program_(engine_, tape_, start_.archive.tensors) {}

  ExitCode run() {
    register_kernels(engine_, options_);
    begin();
    std::signal(SIGINT, note_interrupt);
    std::signal(SIGTERM, note_interrupt);
    Progress progress(place_, options_.epochs);
    if (place_.epoch >= options_.epochs) {
      report({});
    }
    while (place_.epoch < options_.epochs && interrupted == 0) {
      const std::int64_t epoch = place_.epoch;
      const Means means = train_epoch(progress);
      progress.clear();
      if (place_.epoch > epoch) {
        report(means);
      }
      save(options_.checkpoint);
    }
    if (interrupted != 0) {
      say(options_.checkpoint.empty()
              ? "interrupted"
              : fmt::format("interrupted; --resume goes on from {}", options_.checkpoint));
      return kInterrupted;
    }
    if (options_.json) {
      print_json({{"device", engine_.device().info().id},
                  {"epochs", place_.epoch},
                  {"samples", place_.samples},
                  {"samples_per_second", progress.rate()},
                  {"train", history_.back()["train"]},
                  {"eval", history_.back()["eval"]},
                  {"history", history_}});
    }
    return kDone;
  }

 private:
  void begin() {
    const bool is_fresh = place_.samples == 0;
    if (place_.position > 0 && place_.samples != training_.usable()) {
      fail(ErrorCode::BadInput, "{} stopped within an epoch of {} samples, and there are now {}",
           options_.checkpoint, place_.samples, training_.usable());
    }
    place_.samples = training_.usable();
    if (options_.learning_rate) {
      set_learning_rate(*options_.learning_rate);
    }
    if (is_fresh && std::ranges::count(tape_.functions, "observe", &Function::name) > 0) {
      Batches batches = batches_of(tape_, "observe", data_.training, options_.batch);
      pass_over(batches);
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
    for (std::int64_t position = 0; position < batches.usable();) {
      position += batches.run(engine_, program_, position, means);
    }
    return means;
  }

  void save(const std::string& path) {
    if (!path.empty()) {
      TensorArchive archive{program_.read_persistent()};
      layout_.record(archive.metadata);
      write_checkpoint(path, {archive, place_});
    }
  }

  Means train_epoch(Progress& progress) {
    Means means;
    training_.shuffle(place_.seed, place_.epoch);
    while (place_.position < place_.samples && interrupted == 0) {
      const std::int64_t size = training_.run(engine_, program_, place_.position, means);
      place_.position += size;
      if (std::isnan(means.loss().value_or(0))) {
        progress.clear();
        fail(ErrorCode::BadInput,
             "the loss became NaN in epoch {}, after {} samples; check the data and the learning rate",
             place_.epoch + 1, place_.position);
      }
      progress.advance(size, place_, means);
    }
    if (place_.position == place_.samples) {
      place_.position = 0;
      ++place_.epoch;
    }
    return means;
  }

  void report(const Means& trained) {
    const Means evaluated = evaluation_ ? pass_over(*evaluation_) : Means();
    if (!options_.best.empty() && !evaluated.loss()) {
      fail(ErrorCode::BadInput, "--best needs evaluate to have a scalar output named loss");
    }
    if (evaluated.loss() && *evaluated.loss() < place_.best_loss) {
      place_.best_loss = *evaluated.loss();
      save(options_.best);
    }
    history_.push_back({{"epoch", place_.epoch}, {"train", json_of(trained)}, {"eval", json_of(evaluated)}});
    if (!options_.json) {
      print(fmt::format("epoch {}: {}{}\n", place_.epoch,
                        trained.values().empty() ? "done" : "train " + means_text(trained),
                        evaluation_ ? "; eval " + means_text(evaluated) : ""));
    }
  }

  const Options& options_;
  Tape tape_;
  Checkpoint start_;
  TrainingPlace place_ = start_.place;
  TableLayout layout_;
  DataSets data_;
  Batches training_;
  std::optional<Batches> evaluation_;
  Engine engine_;
  Program program_;
  Json history_ = Json::array();
};

}  // namespace

ExitCode train_command(const Options& options) { return Trainer(options).run(); }

}  // namespace tape::cli
