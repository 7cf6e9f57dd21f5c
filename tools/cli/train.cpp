#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "schema/file.h"
#include "tools/cli/batches.h"
#include "tools/cli/checkpoint.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"

namespace tape::cli {
namespace {

using Clock = std::chrono::steady_clock;

volatile std::sig_atomic_t interrupted = 0;

void note_interrupt(int signal) {
  interrupted = 1;
  // A second one ends the process at once.
  std::signal(signal, SIG_DFL);
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string means_text(const Means& means) {
  return join(means.values(), ", ",
              [](const auto& entry) { return fmt::format("{} {:.4f}", entry.first, entry.second); });
}

Json json_of(const Means& means) {
  Json json = Json::object();
  for (const auto& [name, value] : means.values()) {
    json[name] = value;
  }
  return json;
}

/// One line that is redrawn on a terminal, and an occasional line anywhere else.
class Progress {
 public:
  explicit Progress(std::int64_t samples_to_do) : left_(samples_to_do) {}

  void advance(std::int64_t samples, const TrainingPlace& place, std::int64_t epochs, const Means& means,
               bool epoch_ends) {
    done_ += samples;
    left_ -= samples;
    if (!epoch_ends && seconds_since(shown_) < (on_terminal_ ? 0.2 : 10)) {
      return;
    }
    shown_ = Clock::now();
    const auto seconds = static_cast<std::int64_t>(static_cast<double>(left_) / rate());
    const std::string line = fmt::format("epoch {}/{} {:3}%  {}  {:.0f} samples/s  {}:{:02} left",
                                         place.epoch + 1, epochs, 100 * place.position / place.samples,
                                         means_text(means), rate(), seconds / 60, seconds % 60);
    std::fputs((on_terminal_ ? "\r\033[K" + line : line + "\n").c_str(), stderr);
  }

  void clear() const { std::fputs(on_terminal_ ? "\r\033[K" : "", stderr); }
  double rate() const { return static_cast<double>(done_) / seconds_since(start_); }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
  std::int64_t done_ = 0;
  std::int64_t left_;
};

Batches batches_of(const Tape& tape, std::string_view name, const Strings& files, std::int64_t batch) {
  const FunctionId function = tape.function_named(name);
  Batches batches(tape, function, load_inputs(files, tape, tape.functions[function]), batch);
  if (batches.usable() < batches.samples()) {
    say(fmt::format("note: {} has a fixed batch size, so each pass leaves out {} samples", name,
                    batches.samples() - batches.usable()));
  }
  return batches;
}

Checkpoint starting_point(const Options& options, const Tape& tape, const Batches& training) {
  std::error_code ignored;
  if (!options.checkpoint.empty()) {
    check_writable(options.checkpoint);
  }
  if (!options.resume || !std::filesystem::exists(options.checkpoint, ignored)) {
    if (options.resume) {
      say(fmt::format("note: {} does not exist yet, so training starts from the beginning",
                      options.checkpoint));
    }
    return {load_weights(options), {options.seed, training.usable()}};
  }
  Checkpoint checkpoint = read_checkpoint(options.checkpoint, tape);
  const TrainingPlace& place = checkpoint.place;
  if (place.position > 0 && place.samples != training.usable()) {
    fail(ErrorCode::BadInput, "{} stopped within an epoch of {} samples, and there are now {}",
         options.checkpoint, place.samples, training.usable());
  }
  checkpoint.place.samples = training.usable();
  say(fmt::format("resuming after {} epochs and {} samples", place.epoch, place.position));
  return checkpoint;
}

class Trainer {
 public:
  explicit Trainer(const Options& options)
      : options_(options),
        tape_(load_tape(options)),
        training_(batches_of(tape_, "train_step", options.inputs, options.batch)),
        evaluation_(options.evaluation.empty()
                        ? std::nullopt
                        : std::optional(batches_of(tape_, "evaluate", options.evaluation, options.batch))),
        start_(starting_point(options, tape_, training_)),
        engine_(chosen_device(options), start_.place.seed),
        program_(engine_, tape_, start_.tensors) {}

  ExitCode run() {
    register_kernels(engine_, options_);
    std::signal(SIGINT, note_interrupt);
    std::signal(SIGTERM, note_interrupt);
    Progress progress((options_.epochs - std::min(place_.epoch, options_.epochs)) * place_.samples -
                      place_.position);
    if (place_.epoch >= options_.epochs) {
      report({});
    }
    while (place_.epoch < options_.epochs && interrupted == 0) {
      const Means means = train_epoch(progress);
      progress.clear();
      if (!options_.checkpoint.empty()) {
        write_checkpoint(options_.checkpoint, {program_.read_persistent(), place_});
      }
      if (interrupted == 0) {
        report(means);
      }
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
  Means train_epoch(Progress& progress) {
    Means means;
    training_.shuffle(place_.seed, place_.epoch);
    while (place_.position < place_.samples && interrupted == 0) {
      const std::int64_t size = training_.run(engine_, program_, place_.position, means);
      place_.position += size;
      if (std::ranges::any_of(means.values(), [](const auto& entry) {
            return entry.first == "loss" && std::isnan(entry.second);
          })) {
        progress.clear();
        fail(ErrorCode::BadInput,
             "the loss became NaN in epoch {}, after {} samples; check the data and the learning rate",
             place_.epoch + 1, place_.position);
      }
      progress.advance(size, place_, options_.epochs, means, place_.position == place_.samples);
    }
    if (place_.position == place_.samples) {
      place_.position = 0;
      ++place_.epoch;
    }
    return means;
  }

  void report(const Means& trained) {
    Means evaluated;
    for (std::int64_t position = 0; evaluation_ && position < evaluation_->usable();) {
      position += evaluation_->run(engine_, program_, position, evaluated);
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
  Batches training_;
  std::optional<Batches> evaluation_;
  Checkpoint start_;
  TrainingPlace place_ = start_.place;
  Engine engine_;
  Program program_;
  Json history_ = Json::array();
};

}  // namespace

ExitCode train_command(const Options& options) { return Trainer(options).run(); }

}  // namespace tape::cli
