// A command made ready to run on the CPU. Its results do not depend on the number of threads.
#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/cpu/tile_math.h"
#include "ops/device.h"

namespace tape::cpu {

struct RunContext {
  ThreadPool& pool;
  /// By BufferId.
  std::span<std::byte* const> buffers;
  /// scratch_bytes() for each thread in turn.
  std::byte* scratch;
  FaultRecord* fault;
  const std::atomic<bool>& cancelled;

  /// As ThreadPool::run, but it stops soon after the run is cancelled. A long task must look for that itself.
  template <typename Work>
  void run_tasks(std::int64_t tasks, const Work& work) const {
    constexpr std::int64_t kRound = 4096;
    for (std::int64_t first = 0; first < tasks && !cancelled; first += kRound) {
      pool.run(std::min(kRound, tasks - first), [&](std::int64_t task, int thread) {
        if (!cancelled) {
          work(first + task, thread);
        }
      });
    }
  }
};

class Routine {
 public:
  virtual ~Routine() = default;
  /// For each thread; a multiple of 64.
  virtual Bytes scratch_bytes() const = 0;
  virtual void run(const RunContext& context) const = 0;
};

std::unique_ptr<Routine> prepare_routine(const Kernel& kernel, const Block& block, const TileMath& math);
/// The bare product.
std::unique_ptr<Routine> prepare_routine(const Matmul& matmul, const Block& block, const TileMath& math,
                                         int threads);

}  // namespace tape::cpu
