#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "vm/planning/memory_plan.h"

namespace tape {
namespace {

/// Answers "must this step have ended before that one starts?" by searching the graph.
class Ordering {
 public:
  explicit Ordering(std::span<const Step> steps) : steps_(steps), edges_(steps.size()) {
    std::map<std::uint32_t, std::uint32_t> last_in_lane;
    for (std::uint32_t step = 0; step < steps.size(); ++step) {
      edges_[step] = steps[step].waits;
      if (last_in_lane.contains(steps[step].lane)) {
        edges_[step].push_back(last_in_lane[steps[step].lane]);
      }
      last_in_lane[steps[step].lane] = step;
    }
  }

  bool before(std::uint32_t early, std::uint32_t late) const {
    std::set<std::uint32_t> frontier = {late};
    while (!frontier.empty() && *frontier.rbegin() > early) {
      const std::uint32_t step = frontier.extract(std::prev(frontier.end())).value();
      if (steps_[step].lane == steps_[early].lane || std::ranges::count(edges_[step], early) > 0) {
        return true;
      }
      frontier.insert(edges_[step].begin(), edges_[step].end());
    }
    return false;
  }

  bool before(const Allocation& early, const Allocation& late) const {
    return std::ranges::all_of(early.steps, [&](std::uint32_t first) {
      return std::ranges::all_of(late.steps, [&](std::uint32_t second) { return before(first, second); });
    });
  }

 private:
  std::span<const Step> steps_;
  std::vector<std::vector<std::uint32_t>> edges_;
};

}  // namespace

/// Replays the allocations in order of first use. Each must follow the last owner of every byte that it
/// takes; earlier owners then precede it too.
void check_memory_plan(std::span<const Step> steps, std::span<const Allocation> allocations,
                       const MemoryPlan& plan) {
  const Ordering ordering(steps);
  std::vector<std::size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return allocations[index].steps[0]; });
  // Each key starts a range of bytes that runs to the next key.
  std::map<Bytes, std::optional<std::size_t>> owners = {{0, std::nullopt}};
  for (const std::size_t index : order) {
    const Bytes start = plan.offsets.at(index);
    const Bytes end = start + allocations[index].size;
    if (start < 0 || start % kMemoryAlignment != 0 || end > plan.size) {
      fail(ErrorCode::Internal, "the memory plan puts allocation {} outside the arena, or out of alignment",
           index);
    }
    const auto split = [&](Bytes at) {
      return owners.emplace(at, std::prev(owners.upper_bound(at))->second).first;
    };
    const auto first = split(start);
    const auto last = split(end);
    for (auto range = first; range != last; ++range) {
      if (range->second && !ordering.before(allocations[*range->second], allocations[index])) {
        fail(ErrorCode::Internal,
             "the memory plan overlaps allocations {} and {}, which may be in use together", *range->second,
             index);
      }
    }
    if (first != last) {
      first->second = index;
      owners.erase(std::next(first), last);
    }
  }
}

}  // namespace tape
