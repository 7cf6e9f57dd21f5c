// A fixed set of threads for loops whose iterations are independent. Running a loop allocates nothing.
// Each thread starts on its own range of the tasks, which tends to be the data that it wrote in the loop
// before, and then helps with the others'.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/process.h"

namespace tape::cpu {

/// The cores that this process may use.
int available_cores();

class ThreadPool {
 public:
  /// `threads` counts the caller's.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls work(task, thread) for each task in [0, tasks), and waits. `work` must not throw.
  template <typename Work>
  void run(std::int64_t tasks, const Work& work) {
    run(tasks, &work, [](const void* context, std::int64_t task, int thread) {
      (*static_cast<const Work*>(context))(task, thread);
    });
  }

 private:
  using Function = void (*)(const void*, std::int64_t, int);

  struct alignas(64) Range {
    std::atomic<std::int64_t> unclaimed = 0;
    std::int64_t end = 0;
  };

  void run(std::int64_t tasks, const void* context, Function function);
  void take_tasks(int thread);
  void serve(int thread);

  // A thread reads these two, and a range's end, only while it holds a task, during which they cannot change.
  Function function_ = nullptr;
  const void* context_ = nullptr;

  std::vector<Range> ranges_;
  alignas(64) std::atomic<std::int64_t> unfinished_ = 0;
  alignas(64) std::atomic<std::uint32_t> round_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
  ProcessMark process_;
};

}  // namespace tape::cpu
