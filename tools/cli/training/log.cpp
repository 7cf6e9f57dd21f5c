#include "tools/cli/training/log.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "tools/cli/output.h"

namespace tape::cli {
namespace {

constexpr std::array<const char*, 2> kPhases = {"train", "eval"};

}  // namespace

TrainingLog::TrainingLog(std::string path, const TrainingPlace& start, bool keeps_curves)
    : path_(std::move(path)),
      keeps_curves_(keeps_curves),
      samples_(start.epoch * start.samples + start.position) {
  std::error_code ignored;
  if (samples_ > 0 && std::filesystem::is_regular_file(path_, ignored)) {
    write_file(path_, kept_records(start));
    file_.open(path_, std::ios::app);
  } else if (!path_.empty()) {
    file_.open(path_);
  }
  flush();
}

/// What lies past the checkpoint will be run again. A line that a crash cut short is among that.
std::string TrainingLog::kept_records(const TrainingPlace& start) {
  std::ifstream file(path_);
  std::string kept;
  for (std::string line; std::getline(file, line);) {
    const Json record = Json::parse(line, nullptr, false);
    const auto is_count = [&](const char* key) {
      return record.contains(key) && record[key].is_number_unsigned();
    };
    if (!is_count("step") || !is_count("samples")) {
      if (file.eof() && !kept.empty()) {
        break;
      }
      fail(ErrorCode::BadInput, "--log {} is not a log of training, so --resume cannot add to it", path_);
    }
    if (record["samples"] > start.epoch * start.samples + start.position) {
      break;
    }
    kept += line + "\n";
    steps_ = record["step"];
    for (const bool is_evaluation : {false, true}) {
      const Json figures = record.value(kPhases.at(is_evaluation ? 1 : 0), Json::object());
      for (const auto& [name, value] : figures.items()) {
        plot(is_evaluation, name, value.is_number() ? value.get<double>() : std::nan(""));
      }
    }
  }
  return kept;
}

void TrainingLog::add_step(std::int64_t epoch, std::int64_t samples, const Figures& figures) {
  ++steps_;
  samples_ += samples;
  add(epoch, false, figures);
}

void TrainingLog::add_evaluation(std::int64_t epoch, const Figures& figures) { add(epoch, true, figures); }

void TrainingLog::add(std::int64_t epoch, bool is_evaluation, const Figures& figures) {
  Json values = Json::object();
  for (const auto& [name, value] : figures) {
    values[name] = value;
    plot(is_evaluation, name, value);
  }
  if (!path_.empty()) {
    const Json record = {{"step", steps_},
                         {"epoch", epoch},
                         {"samples", samples_},
                         {kPhases.at(is_evaluation ? 1 : 0), values}};
    file_ << record.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  }
}

void TrainingLog::plot(bool is_evaluation, const std::string& name, double value) {
  if (keeps_curves_ && std::isfinite(value)) {
    curves_[name].at(is_evaluation ? 1 : 0).emplace_back(steps_, value);
  }
}

void TrainingLog::flush() {
  if (!path_.empty() && !file_.flush()) {
    fail(ErrorCode::BadInput, "cannot write --log {}", path_);
  }
}

}  // namespace tape::cli
