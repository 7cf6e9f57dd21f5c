#include "tools/cli/progress.h"

#include <unistd.h>

namespace tape::cli {

std::string means_text(const Means& means) {
  return join(means.values(), ", ",
              [](const auto& entry) { return fmt::format("{} {:.4f}", entry.first, entry.second); });
}

Progress::Progress(const TrainingPlace& start, std::int64_t epochs, bool shown)
    : is_shown_(shown),
      on_terminal_(shown && isatty(STDERR_FILENO) != 0),
      epochs_(epochs),
      left_((epochs - std::min(start.epoch, epochs)) * start.samples - start.position) {}

void Progress::advance(std::int64_t samples, const TrainingPlace& place, const Means& means) {
  done_ += samples;
  left_ -= samples;
  const bool ends_the_run = left_ == 0;
  if (!is_shown_ ||
      (!ends_the_run && Clock::now() - shown_ < std::chrono::milliseconds(on_terminal_ ? 200 : 10000))) {
    return;
  }
  shown_ = Clock::now();
  const auto seconds = static_cast<std::int64_t>(static_cast<double>(left_) / rate());
  const std::string line = fmt::format("epoch {}/{} {:3}%  {}  {:.0f} samples/s  {}:{:02} left",
                                       place.epoch + 1, epochs_, 100 * place.position / place.samples,
                                       means_text(means), rate(), seconds / 60, seconds % 60);
  std::fputs((on_terminal_ ? "\r\033[K" + line : line + "\n").c_str(), stderr);
}

void Progress::clear() const { std::fputs(on_terminal_ ? "\r\033[K" : "", stderr); }

double Progress::rate() const {
  return static_cast<double>(done_) / std::chrono::duration<double>(Clock::now() - start_).count();
}

}  // namespace tape::cli
