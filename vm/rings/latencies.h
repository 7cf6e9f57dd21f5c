// A histogram of times, to within 2%. One thread adds to it, and any may read it.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>

namespace tape {

class Latencies {
 public:
  void add(std::chrono::nanoseconds time) {
    const auto count = static_cast<std::uint64_t>(time.count());
    const std::uint64_t shift = std::bit_width(count | kSteps) - std::bit_width(kSteps);
    std::atomic<std::uint64_t>& bin = bins_[shift * kSteps + (count >> shift)];
    bin.store(bin.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  /// In microseconds: the time that this share of them took at most. It is 0 if there are none.
  double quantile(double share) const {
    double total = 0;
    for (const std::atomic<std::uint64_t>& bin : bins_) {
      total += static_cast<double>(bin);
    }
    double seen = 0;
    for (std::uint64_t index = 0; total > 0 && index < bins_.size(); ++index) {
      seen += static_cast<double>(bins_[index]);
      if (seen >= share * total) {
        const std::uint64_t shift = index < kSteps ? 0 : index / kSteps - 1;
        return std::ldexp(static_cast<double>(index - shift * kSteps) + 0.5, static_cast<int>(shift)) / 1000;
      }
    }
    return 0;
  }

 private:
  /// Bins for each power of two.
  static constexpr std::uint64_t kSteps = 32;

  std::array<std::atomic<std::uint64_t>, 60 * kSteps> bins_{};
};

}  // namespace tape
