// Shows how training is going: one line that is redrawn on a terminal, and an occasional line anywhere else.
#pragma once

#include <chrono>

#include "tools/cli/batches.h"
#include "tools/cli/checkpoint.h"

namespace tape::cli {

/// "loss 0.3127, accuracy 0.8850".
std::string means_text(const Means& means);

class Progress {
 public:
  /// Unless it is `shown`, it only measures.
  Progress(const TrainingPlace& start, std::int64_t epochs, bool shown);

  void advance(std::int64_t samples, const TrainingPlace& place, const Means& means);
  void clear() const;
  /// Samples a second.
  double rate() const;

 private:
  using Clock = std::chrono::steady_clock;

  bool is_shown_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
  std::int64_t epochs_;
  std::int64_t done_ = 0;
  std::int64_t left_;
};

}  // namespace tape::cli
