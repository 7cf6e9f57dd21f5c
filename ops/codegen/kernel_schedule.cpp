#include "ops/codegen/kernel_schedule.h"

#include <algorithm>
#include <bit>

#include "ops/codegen/kernel_analysis.h"

namespace tape {
namespace {

constexpr Bytes kAccessBytes = 16;
constexpr int kWarp = 32;
constexpr int kGroupThreads = 256;
/// The most elements of a row that a thread keeps in registers.
constexpr std::int64_t kHeldElements = 32;
constexpr std::int64_t kNarrowIndexLimit = (std::int64_t{1} << 31) - (std::int64_t{1} << 24);

std::int64_t power_of_two_above(std::int64_t count) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(count, 1))));
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Block& block, const GpuLimits& limits)
      : kernel_(kernel),
        block_(block),
        limits_(limits),
        rows_(value(product_of(kernel.outer))),
        columns_(value(product_of(kernel.inner))) {}

  KernelSchedule run() {
    schedule_.along_rows =
        !kernel_.inner.empty() && (kernel_.outer.empty() || contiguous_bytes(kernel_.rank() - 1) >=
                                                                contiguous_bytes(kernel_.outer.size() - 1));
    choose_vector();
    if (kernel_.inner.empty()) {
      schedule_.group_rows = std::min(kGroupThreads, limits_.max_group_threads);
    } else if (schedule_.along_rows) {
      choose_along_rows();
    } else {
      choose_across_rows();
    }
    schedule_.row_groups =
        divide_rounding_up(rows_ / (schedule_.along_rows ? 1 : schedule_.vector), schedule_.group_rows);
    choose_splits();
    schedule_.wide_index =
        std::max(rows_, columns_) > kNarrowIndexLimit ||
        std::ranges::any_of(kernel_.operands, [&](const View& operand) {
          return value(product_of(block_.buffers[operand.buffer].shape)) > kNarrowIndexLimit;
        });
    return schedule_;
  }

 private:
  std::int64_t value(const Size& size) const { return size.evaluate(block_.symbols); }
  Bytes width(const View& operand) const { return bytes_of(block_.buffers[operand.buffer].type); }

  /// A static size itself, and for any other the power of 8 above it.
  std::int64_t size_class(const Size& size) const {
    std::int64_t bound = 8;
    while (bound < value(size)) {
      bound *= 8;
    }
    return size.is_constant() ? size.constant() : bound;
  }

  static bool contiguous(const View& operand, std::size_t axis) {
    return operand.shape[axis] != 1 && operand.strides[axis] == 1;
  }

  /// Weighs the operands that move along the inner axes or by subscripts, since they make up nearly all the
  /// traffic. One that all rows share counts for little.
  Bytes contiguous_bytes(std::size_t axis) const {
    Bytes total = 0;
    for (const View& operand : kernel_.operands) {
      const bool moves = product_of(std::span(operand.shape).subspan(kernel_.outer.size())) != 1;
      const bool shared = product_of(std::span(operand.shape).first(kernel_.outer.size())) == 1 &&
                          operand.shape.size() == kernel_.rank();
      total += moves && contiguous(operand, axis) ? width(operand) * (shared ? 1 : 16) : 0;
    }
    return total;
  }

  bool aligned(const View& operand, std::size_t axis, int vector) const {
    const std::int64_t elements = std::min<std::int64_t>(vector, kAccessBytes / width(operand));
    bool all = contiguous(operand, axis) && value(operand.offset) % elements == 0;
    for (std::size_t other = 0; other < operand.shape.size(); ++other) {
      all = all &&
            (other == axis || operand.shape[other] == 1 || value(operand.strides[other]) % elements == 0);
    }
    return all;
  }

  void choose_vector() {
    schedule_.vector_access.resize(kernel_.operands.size());
    if (kernel_.rank() == 0) {
      return;
    }
    const std::size_t axis = (schedule_.along_rows ? kernel_.rank() : kernel_.outer.size()) - 1;
    int vector = 1;
    for (const View& operand : kernel_.operands) {
      vector =
          std::max(vector, contiguous(operand, axis) ? static_cast<int>(kAccessBytes / width(operand)) : 1);
    }
    vector = std::min(vector, 8);
    const Size& extent = kernel_.extent(axis);
    while (value(extent) % vector != 0) {
      vector = extent.is_constant() ? vector / 2 : 1;
    }
    schedule_.vector = vector;
    for (std::size_t index = 0; index < kernel_.operands.size(); ++index) {
      schedule_.vector_access[index] = vector > 1 && aligned(kernel_.operands[index], axis, vector);
    }
  }

  void choose_along_rows() {
    const std::int64_t vectors = divide_rounding_up(size_class(product_of(kernel_.inner)), schedule_.vector);
    const std::int64_t most_held = kHeldElements / std::max(schedule_.vector, 4);
    // With few rows, latency decides, and more threads shorten it. With many, more loads a thread do better.
    const bool few_rows = size_class(product_of(kernel_.outer)) <= 512;
    std::int64_t threads = power_of_two_above(vectors);
    if (threads > kWarp) {
      threads = std::max<std::int64_t>(kWarp, few_rows ? std::min<std::int64_t>(threads, kGroupThreads) : 0);
      threads = std::max(
          threads, power_of_two_above(divide_rounding_up(vectors, few_rows ? most_held : most_held / 2)));
    }
    schedule_.row_threads =
        static_cast<int>(std::min<std::int64_t>(threads, std::min(limits_.max_group_threads, 512)));
    schedule_.group_rows = std::max(1, std::min(128, limits_.max_group_threads) / schedule_.row_threads);
    const std::int64_t visits = divide_rounding_up(vectors, schedule_.row_threads);
    schedule_.held =
        visits <= most_held && !KernelAnalysis(kernel_).has_limit() ? static_cast<int>(visits) : 0;
  }

  void choose_across_rows() {
    const int threads = std::min(kGroupThreads, limits_.max_group_threads);
    const std::int64_t vectors = divide_rounding_up(size_class(product_of(kernel_.outer)), schedule_.vector);
    // Enough neighbours to fill a 128-byte line, and more when there are rows to spare.
    const std::int64_t neighbours = vectors >= 1 << 16 ? threads : std::max(8, kWarp / schedule_.vector);
    const std::int64_t row_threads = threads / std::min(neighbours, power_of_two_above(vectors));
    schedule_.row_threads =
        static_cast<int>(std::min(row_threads, power_of_two_above(size_class(product_of(kernel_.inner)))));
    schedule_.group_rows = threads / schedule_.row_threads;
  }

  /// Another group of the last launch might load such a value after the row's store.
  bool updates_a_row_in_place() const {
    const KernelAnalysis analysis(kernel_);
    return analysis.passes.back().visits_elements() &&
           std::ranges::any_of(analysis.row_stores, [&](ValueId store) {
             return accesses(kernel_, Opcode::Load, kernel_.operands[kernel_.code[store].immediate].buffer);
           });
  }

  void choose_splits() {
    constexpr std::int64_t kLeastVisits = 8;
    const std::int64_t visits =
        columns_ / (schedule_.along_rows ? schedule_.vector : 1) / schedule_.row_threads;
    const std::int64_t room =
        std::int64_t{4} * limits_.multiprocessors / std::max<std::int64_t>(schedule_.row_groups, 1);
    const std::int64_t splits = std::min(room, visits / kLeastVisits);
    if (splits >= 4 && schedule_.held == 0 && !updates_a_row_in_place()) {
      schedule_.splits = splits;
      schedule_.partial_bytes = aligned_size(splits * rows_ * 8);
    }
  }

  const Kernel& kernel_;
  const Block& block_;
  GpuLimits limits_;
  std::int64_t rows_;
  std::int64_t columns_;
  KernelSchedule schedule_;
};

}  // namespace

KernelSchedule schedule_kernel(const Kernel& kernel, const Block& block, const GpuLimits& limits) {
  return Scheduler(kernel, block, limits).run();
}

}  // namespace tape
