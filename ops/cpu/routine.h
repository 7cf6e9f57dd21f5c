// A command made ready to run on the CPU. Its results do not depend on the number of threads.
#pragma once

#include <algorithm>
#include <utility>

#include "ops/cpu/loops/tile_math.h"
#include "ops/cpu/loops/vector_loops.h"
#include "ops/cpu/thread_pool.h"
#include "ops/registry.h"
#include "ops/weight_packing.h"

namespace tape::cpu {

using Index = std::int64_t;

inline Index round_up(Index count, Index unit) { return divide_rounding_up(count, unit) * unit; }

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
  /// Whether nothing had faulted when the routine started. If anything had, state is not written.
  bool healthy = true;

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
  /// Whether it runs the request's epilogue too.
  virtual bool fuses_epilogue() const { return false; }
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

/// Lays out the parts of a workspace.
class ScratchLayout {
 public:
  template <typename Element>
  struct Part {
    Bytes offset = 0;

    Element* in(std::byte* scratch) const { return reinterpret_cast<Element*>(scratch + offset); }
  };

  template <typename Element>
  Part<Element> add(Index count) {
    return {std::exchange(bytes_, bytes_ + aligned_size(count * Bytes{sizeof(Element)}))};
  }
  Bytes bytes() const { return bytes_; }

 private:
  Bytes bytes_ = 0;
};

/// What a candidate in registry.cpp is asked. A matmul comes without its prologue and epilogue.
struct Request {
  const Operation& operation;
  const Block& block;
  const TileMath& math;
  /// Null on the plain path.
  const VectorLoops* vectors;
  int threads;
  /// A kernel that reads the first result, and that the routine may run too (see result_writer.h).
  const Kernel* epilogue = nullptr;
  bool result_is_read_later = true;

  static constexpr std::string_view kNoVectors =
      "the plain path, and a processor without AVX2 or NEON, have no vector loops";

  /// What the routines that work in f32 on vector loops need.
  std::optional<Declined> lacks_vectors(const View& operand) const {
    return first_unmet({
        {vectors != nullptr, kNoVectors},
        {compute_type(type_of(operand)) == DType::F32, "it computes only in f32"},
    });
  }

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

inline bool has_empty_view(const Composite& composite, const Request& request) {
  const auto is_empty = [&](const View& view) { return count_of(request.shape_of(view)) == 0; };
  return std::ranges::any_of(composite.inputs, is_empty) || std::ranges::any_of(composite.outputs, is_empty);
}

using Proposal = OrDeclined<std::unique_ptr<Routine>>;

template <typename Kind, typename... Arguments>
Proposal proposed(Arguments&&... arguments) {
  return std::unique_ptr<Routine>(std::make_unique<Kind>(std::forward<Arguments>(arguments)...));
}

/// The first candidate's routine. Null for a composite that none takes.
std::unique_ptr<Routine> choose_routine(const Request& request, KernelChoice& choice);

}  // namespace tape::cpu
