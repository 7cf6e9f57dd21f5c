#include <algorithm>
#include <numeric>

#include "vm/planning/memory_plan.h"

namespace tape {
namespace {

/// For each lane, a step number, or -1.
using Clock = std::vector<std::int64_t>;

/// In each lane: the last step that uses the allocation, and the last that is sure to have ended before
/// any of its steps starts.
struct Lifetime {
  Clock last_use;
  Clock ended_before;

  bool precedes(const Lifetime& other) const {
    return std::ranges::equal(last_use, other.ended_before, std::less_equal());
  }
};

std::vector<Lifetime> lifetimes_of(std::span<const Step> steps, std::span<const Allocation> allocations) {
  const std::size_t lanes = steps.empty() ? 0 : std::ranges::max(steps, {}, &Step::lane).lane + 1;
  std::vector<Clock> ended_before;
  Clock last(lanes, -1);
  for (const Step& step : steps) {
    Clock clock(lanes, -1);
    const auto follow = [&](std::int64_t earlier) {
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        clock[lane] =
            std::max(clock[lane], lane == steps[earlier].lane ? earlier : ended_before[earlier][lane]);
      }
    };
    std::ranges::for_each(step.waits, follow);
    if (last[step.lane] >= 0) {
      follow(last[step.lane]);
    }
    last[step.lane] = std::ssize(ended_before);
    ended_before.push_back(std::move(clock));
  }
  std::vector<Lifetime> lifetimes;
  for (const Allocation& allocation : allocations) {
    Lifetime& lifetime =
        lifetimes.emplace_back(Lifetime{Clock(lanes, -1), ended_before[allocation.steps[0]]});
    for (const std::uint32_t step : allocation.steps) {
      lifetime.last_use[steps[step].lane] = step;
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        lifetime.ended_before[lane] = std::min(lifetime.ended_before[lane], ended_before[step][lane]);
      }
    }
  }
  return lifetimes;
}

/// The allocations that have their offsets, in order of those. So that placing one does not walk past all the
/// others, each is also listed in the windows of steps that it may be alive in. Each window overlaps half of
/// the next.
class Placed {
 public:
  Placed(std::span<const Step> steps, const std::vector<Bytes>& offsets)
      : offsets_(offsets), windows_(steps.size() / kHalfWindow + 1) {
    for (std::int64_t index = 0; const Step& step : steps) {
      steps_in_lane_.resize(std::max<std::size_t>(steps_in_lane_.size(), step.lane + 1));
      steps_in_lane_[step.lane].push_back(index++);
    }
  }

  /// These include all that are alive with it.
  const std::vector<std::size_t>& near(const Lifetime& lifetime) const {
    const auto [first, last] = halves_of(lifetime);
    return last <= first + 1 ? windows_[first] : all_;
  }

  void add(std::size_t index, const Lifetime& lifetime) {
    const auto insert = [&](std::vector<std::size_t>& list) {
      list.insert(std::ranges::upper_bound(list, offsets_[index], {},
                                           [&](std::size_t other) { return offsets_[other]; }),
                  index);
    };
    const auto [first, last] = halves_of(lifetime);
    insert(all_);
    std::for_each(windows_.begin() + std::max<std::int64_t>(first - 1, 0), windows_.begin() + last + 1,
                  insert);
  }

 private:
  static constexpr std::int64_t kHalfWindow = 128;

  /// Those of the first step that may still run when it is first used, and of its last use.
  std::pair<std::int64_t, std::int64_t> halves_of(const Lifetime& lifetime) const {
    const std::int64_t last = std::ranges::max(lifetime.last_use);
    std::int64_t first = last;
    for (std::size_t lane = 0; lane < steps_in_lane_.size(); ++lane) {
      const auto running = std::ranges::upper_bound(steps_in_lane_[lane], lifetime.ended_before[lane]);
      first = running == steps_in_lane_[lane].end() ? first : std::min(first, *running);
    }
    return {first / kHalfWindow, last / kHalfWindow};
  }

  const std::vector<Bytes>& offsets_;
  std::vector<std::vector<std::int64_t>> steps_in_lane_;
  std::vector<std::size_t> all_;
  std::vector<std::vector<std::size_t>> windows_;
};

}  // namespace

/// The largest go first, each into the lowest gap among those that it is alive with.
MemoryPlan plan_memory(std::span<const Step> steps, std::span<const Allocation> allocations) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(steps, allocations);
  std::vector<std::size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return allocations[index].size; });
  MemoryPlan plan{std::vector<Bytes>(allocations.size())};
  Placed placed(steps, plan.offsets);
  for (const std::size_t index : order) {
    const Bytes size = aligned_size(allocations[index].size);
    Bytes offset = 0;
    for (const std::size_t other : placed.near(lifetimes[index])) {
      if (plan.offsets[other] >= offset + size) {
        break;
      }
      if (!lifetimes[index].precedes(lifetimes[other]) && !lifetimes[other].precedes(lifetimes[index])) {
        offset = std::max(offset, plan.offsets[other] + aligned_size(allocations[other].size));
      }
    }
    plan.offsets[index] = offset;
    plan.size = std::max(plan.size, offset + size);
    if (plan.size > Bytes{1} << 60) {
      fail(ErrorCode::OutOfMemory, "the temporaries need more than 2^60 bytes");
    }
    placed.add(index, lifetimes[index]);
  }
  return plan;
}

}  // namespace tape
