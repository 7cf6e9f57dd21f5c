// Which commands of a sequence must wait for which.
#pragma once

#include <unordered_map>

#include "ops/device.h"

namespace tape {

/// Whether one writes a buffer that the other uses. The sets need not be sorted.
bool conflict(const Accesses& first, const Accesses& second);

/// `more` need not be sorted.
void add_to(Accesses& accesses, const Accesses& more);

class DependencyTracker {
 public:
  explicit DependencyTracker(std::span<const Buffer> buffers) : buffers_(buffers) {}

  /// Appends a command, and gives the sorted numbers of the earlier ones that it must follow: those it
  /// conflicts with over a buffer and, if it writes state, those that can fault.
  std::vector<std::uint32_t> add(const Accesses& accesses, bool faults);

 private:
  struct Users {
    std::optional<std::uint32_t> writer;
    std::vector<std::uint32_t> readers;
  };

  std::span<const Buffer> buffers_;
  std::unordered_map<BufferId, Users> users_;
  std::vector<std::uint32_t> faulting_;
  std::uint32_t count_ = 0;
};

struct StepTraits {
  bool faults = false;
  /// Whether the step leaves most of the device idle, so that others gain by running beside it.
  bool small = false;
  /// Whether it mostly waits for a network. Such steps run in order on the last lane, and only what needs
  /// them waits.
  bool background = false;
  /// Whether it mostly moves memory. Two such steps fill each other's gaps, and often read the same tensors.
  bool streams = false;
};

/// Sets the lanes and waits of `steps` so that independent small ones overlap. Large ones stay in order,
/// which lets their memory be reused, except that two in a row may overlap if both stream.
void assign_lanes(std::span<Step> steps, std::span<const StepTraits> traits, std::span<const Buffer> buffers,
                  std::uint32_t lanes);

}  // namespace tape
