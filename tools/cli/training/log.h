// The record of a run of training: a JSON object for each step, and one for each evaluation.
#pragma once

#include <fstream>
#include <map>

#include "tools/cli/checkpoint.h"

namespace tape::cli {

using Figures = std::vector<std::pair<std::string, double>>;

/// For each figure, its steps and values: those of training, and then those of evaluation.
using Curve = std::vector<std::pair<std::int64_t, double>>;
using Curves = std::map<std::string, std::array<Curve, 2>>;

class TrainingLog {
 public:
  /// With no `path` it writes nothing. A run that goes on from `start` keeps the file's records up to there.
  /// Curves take memory for each step, so they are kept only if asked for.
  TrainingLog(std::string path, const TrainingPlace& start, bool keeps_curves);

  void add_step(std::int64_t epoch, std::int64_t samples, const Figures& figures);
  void add_evaluation(std::int64_t epoch, const Figures& figures);
  /// Throws if the file could not take what has been added.
  void flush();

  const Curves& curves() const { return curves_; }

 private:
  std::string kept_records(const TrainingPlace& start);
  void add(std::int64_t epoch, bool is_evaluation, const Figures& figures);
  void plot(bool is_evaluation, const std::string& name, double value);

  std::string path_;
  bool keeps_curves_;
  std::ofstream file_;
  std::int64_t steps_ = 0;
  std::int64_t samples_;
  Curves curves_;
};

}  // namespace tape::cli
