#include "ops/cpu/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <system_error>

namespace tape::cpu {
namespace {

/// Commands follow each other closely, so a worker stays awake this long before it sleeps.
constexpr std::chrono::microseconds kWakefulness(200);

/// Waits for a few microseconds at most. A yield is a system call, which would add its time to every round.
template <typename Condition>
void pause_until(const Condition& holds) {
  constexpr int kSpins = 200;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (holds()) {
      return;
    }
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
}

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return CPU_COUNT(&allowed);
  }
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

ThreadPool::ThreadPool(int threads) : ranges_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error&) {
    // Results do not depend on the number of threads, so those that did start are enough.
    return;
  }
}

ThreadPool::~ThreadPool() {
  if (process_.was_forked()) {
    // The workers stayed in the parent, and the caller has run every task since. There is nothing to join.
    std::ranges::for_each(workers_, [](std::thread& worker) { std::construct_at(&worker); });
    return;
  }
  stopping_ = true;
  ++round_;
  round_.notify_all();
  for (std::thread& worker : workers_) {
    worker.join();
  }
}

void ThreadPool::run(std::int64_t tasks, const void* context, Function function) {
  if (tasks == 1) {
    return function(context, 0, 0);
  }
  function_ = function;
  context_ = context;
  unfinished_ = tasks;
  std::int64_t end = 0;
  for (std::int64_t number = 0, count = std::ssize(ranges_); number < count; ++number) {
    const std::int64_t own = tasks / count + (number < tasks % count ? 1 : 0);
    ranges_[number].end = end += own;
    ranges_[number].unclaimed = own;
  }
  ++round_;
  round_.notify_all();
  take_tasks(0);
  while (unfinished_ > 0) {
    pause_until([&] { return unfinished_ == 0; });
  }
}

void ThreadPool::take_tasks(int thread) {
  for (std::size_t turn = 0; turn < ranges_.size(); ++turn) {
    Range& range = ranges_[(thread + turn) % ranges_.size()];
    std::int64_t done = 0;
    for (std::int64_t ticket = range.unclaimed > 0 ? range.unclaimed-- : 0; ticket > 0;
         ticket = range.unclaimed--) {
      ++done;
      function_(context_, range.end - ticket, thread);
    }
    if (done > 0) {
      unfinished_ -= done;
    }
  }
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t seen = round_; !stopping_; seen = round_) {
    take_tasks(thread);
    const auto bedtime = std::chrono::steady_clock::now() + kWakefulness;
    while (round_ == seen && std::chrono::steady_clock::now() < bedtime) {
      pause_until([&] { return round_ != seen; });
    }
    round_.wait(seen);
  }
}

}  // namespace tape::cpu
