// A command made ready to run on the CPU. Its results do not depend on the number of threads.
#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/cpu/tile_math.h"
#include "ops/registry.h"
#include "ops/weight_packing.h"

namespace tape::cpu {

inline std::byte* address_of(Placement place) {
  return place.memory == nullptr ? nullptr : static_cast<std::byte*>(place.memory->address()) + place.offset;
}

struct RunContext {
  ThreadPool& pool;
  /// By BufferId.
  std::span<std::byte* const> buffers;
  /// The routine's workspace.
  std::byte* scratch;
  FaultRecord* fault;
  const std::atomic<bool>& cancelled;
  /// The copy that packing() describes, or null.
  const std::byte* packed = nullptr;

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

  /// Calls work(item) for each item, each of about `cost` elements, in tasks that are worth handing out.
  template <typename Work>
  void run_ranges(std::int64_t items, std::int64_t cost, const Work& work) const {
    const std::int64_t each = divide_rounding_up(1 << 14, std::max<std::int64_t>(cost, 1));
    run_tasks(divide_rounding_up(items, each), [&](std::int64_t task, int /*thread*/) {
      for (std::int64_t item = task * each; item < std::min(items, (task + 1) * each); ++item) {
        work(item);
      }
    });
  }
};

class Routine {
 public:
  virtual ~Routine() = default;
  virtual Bytes workspace(int /*threads*/) const { return 0; }
  virtual const WeightPacking* packing() const { return nullptr; }
  virtual void run(const RunContext& context) const = 0;
};

/// Where a dense view starts.
struct DenseOperand {
  BufferId buffer;
  Bytes offset;

  template <typename Element>
  Element* in(const RunContext& context) const {
    return reinterpret_cast<Element*>(context.buffers[buffer] + offset);
  }
};

/// What a candidate in registry.cpp is asked. A matmul has no prologue or epilogue.
struct Request {
  const Operation& operation;
  const Block& block;
  const TileMath& math;
  int threads;

  /// Null unless the operation is a composite of this name.
  const Composite* composite(std::string_view name) const {
    const auto* found = std::get_if<Composite>(&operation);
    return found != nullptr && found->name == name ? found : nullptr;
  }
  DType type_of(const View& view) const { return block.buffers[view.buffer].type; }
  Shape shape_of(const View& view) const { return evaluate(view.shape, block.symbols); }
  DenseOperand dense(const View& view) const {
    return {view.buffer, view.offset.evaluate(block.symbols) * bytes_of(type_of(view))};
  }
};

using Proposal = OrDeclined<std::unique_ptr<Routine>>;

template <typename Kind, typename... Arguments>
Proposal proposed(Arguments&&... arguments) {
  return std::unique_ptr<Routine>(std::make_unique<Kind>(std::forward<Arguments>(arguments)...));
}

/// The first candidate's routine. Null for a composite that none takes.
std::unique_ptr<Routine> choose_routine(const Request& request, KernelChoice& choice);

}  // namespace tape::cpu
