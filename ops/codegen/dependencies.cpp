#include "ops/codegen/dependencies.h"

#include <algorithm>
#include <utility>

namespace tape {
namespace {

/// A lane whose last step must end first anyway adds no false dependency. Failing that, the one longest idle
/// is best.
std::uint32_t lane_after(std::span<const std::int64_t> known, std::span<const std::int64_t> last) {
  const auto* free =
      std::mismatch(last.data(), last.data() + last.size(), known.data(), std::not_equal_to()).first;
  return static_cast<std::uint32_t>(
      free != last.data() + last.size() ? free - last.data() : std::ranges::min_element(last) - last.begin());
}

}  // namespace

bool conflict(const Accesses& first, const Accesses& second) {
  const auto meet = [](const std::vector<BufferId>& some, const std::vector<BufferId>& others) {
    return std::ranges::find_first_of(some, others) != some.end();
  };
  return meet(first.writes, second.reads) || meet(first.reads, second.writes) ||
         meet(first.writes, second.writes);
}

void add_to(Accesses& accesses, const Accesses& more) {
  for (const auto set : {&Accesses::reads, &Accesses::writes}) {
    std::vector<BufferId>& all = accesses.*set;
    all.insert(all.end(), (more.*set).begin(), (more.*set).end());
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
  }
}

std::vector<std::uint32_t> DependencyTracker::add(const Accesses& accesses, bool faults) {
  const std::uint32_t self = count_++;
  std::vector<std::uint32_t> before;
  for (const BufferId buffer : accesses.reads) {
    Users& users = users_[buffer];
    before.push_back(users.writer.value_or(self));
    users.readers.push_back(self);
  }
  bool writes_state = false;
  for (const BufferId buffer : accesses.writes) {
    Users& users = users_[buffer];
    before.push_back(users.writer.value_or(self));
    before.insert(before.end(), users.readers.begin(), users.readers.end());
    users = {self, {}};
    writes_state = writes_state || buffers_[buffer].storage == BufferClass::State;
  }
  if (writes_state) {
    before.insert(before.end(), faulting_.begin(), faulting_.end());
  }
  if (faults) {
    faulting_.push_back(self);
  }
  std::erase(before, self);
  std::ranges::sort(before);
  before.erase(std::unique(before.begin(), before.end()), before.end());
  return before;
}

void assign_lanes(std::span<Step> steps, std::span<const StepTraits> traits, std::span<const Buffer> buffers,
                  std::uint32_t lanes) {
  // A clock holds, for each lane, the last of its steps known to have ended, or -1.
  using Clock = std::vector<std::int64_t>;
  const auto merge = [](Clock& into, const Clock& from) {
    std::ranges::transform(into, from, into.begin(),
                           [](auto left, auto right) { return std::max(left, right); });
  };
  DependencyTracker tracker(buffers);
  std::vector<Clock> clocks;
  Clock last(lanes, -1);
  std::int64_t last_large = -1;
  std::int64_t older_large = -1;
  const std::uint32_t usual = lanes - (std::ranges::any_of(traits, &StepTraits::background) ? 1 : 0);
  for (std::uint32_t index = 0; index < steps.size(); ++index) {
    const bool large = !traits[index].small && !traits[index].background;
    Step& step = steps[index];
    std::vector<std::uint32_t> before = tracker.add(step.accesses, traits[index].faults);
    const bool beside = large && traits[index].streams && last_large >= 0 && traits[last_large].streams;
    std::vector<std::int64_t> ahead = {last_large, older_large};
    ahead.insert(ahead.end(), last.begin(), last.begin() + (large ? usual : 0));
    std::erase_if(ahead, [&](std::int64_t other) { return other < 0 || (beside && other == last_large); });
    before.insert(before.end(), ahead.begin(), ahead.end());
    std::ranges::sort(before, std::greater());
    Clock known(lanes, -1);
    for (const std::uint32_t earlier : before) {
      merge(known, clocks[earlier]);
    }
    step.lane = traits[index].background ? usual : lane_after(known, std::span(last).first(usual));
    Clock clock = last[step.lane] < 0 ? Clock(lanes, -1) : clocks[last[step.lane]];
    for (const std::uint32_t earlier : before) {
      if (clock[steps[earlier].lane] < earlier) {
        step.waits.push_back(earlier);
        merge(clock, clocks[earlier]);
      }
    }
    clock[step.lane] = last[step.lane] = index;
    clocks.push_back(std::move(clock));
    older_large = large ? std::exchange(last_large, index) : older_large;
  }
}

}  // namespace tape
