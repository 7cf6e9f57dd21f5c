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
constexpr std::int64_t kCachedElements = 32;
/// So much stays in an H100's L2 cache from one pass to the next.
constexpr double kCachedBytes = 36 << 20;
/// A shorter loop gains too little from batching to be worth its longer source.
constexpr std::int64_t kBatchedVisits = 12;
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
        columns_(value(product_of(kernel.inner))),
        is_invariant_(block.batch_invariant && !kernel.inner.empty() && is_static(kernel.inner)),
        typical_(is_invariant_ ? SymbolValues(block.symbols.size(), 1) : block.symbols) {}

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
    schedule_.row_groups = groups_for(rows_);
    choose_splits();
    const std::int64_t row_vectors =
        size_class(product_of(kernel_.inner)) / (schedule_.along_rows ? schedule_.vector : 1);
    schedule_.batched = limits_.batches && schedule_.cached == 0 &&
                        (schedule_.splits > 1 || row_vectors / schedule_.row_threads >= kBatchedVisits);
    choose_tile();
    schedule_.wide_index =
        std::max(rows_, columns_) > kNarrowIndexLimit ||
        std::ranges::any_of(kernel_.operands, [&](const View& operand) {
          return value(product_of(block_.buffers[operand.buffer].shape)) > kNarrowIndexLimit;
        });
    return schedule_;
  }

 private:
  std::int64_t value(const Size& size) const { return size.evaluate(block_.symbols); }
  /// For the choices that decide the order of a sum.
  std::int64_t typical(const Size& size) const { return size.evaluate(typical_); }
  std::int64_t groups_for(std::int64_t rows) const {
    return divide_rounding_up(rows / (schedule_.along_rows ? 1 : schedule_.vector), schedule_.group_rows);
  }
  Bytes width(const View& operand) const { return bytes_of(block_.buffers[operand.buffer].type); }

  /// A static size itself, and for any other the power of 8 above it.
  std::int64_t size_class(const Size& size) const {
    std::int64_t bound = 8;
    while (bound < typical(size)) {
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

  /// The same for an operand that only a subscript moves along the axis, a whole vector inside it or outside.
  bool aligned_by_subscript(std::size_t index, std::size_t axis, int vector) const {
    const View& operand = kernel_.operands[index];
    if (operand.shape.size() == kernel_.rank() || operand.shape[axis] != 1) {
      return false;
    }
    const std::size_t last = operand.shape.size() - 1;
    const auto counts_lanes = [&](const Instruction& each) {
      if ((each.opcode != Opcode::Load && each.opcode != Opcode::Store) || each.immediate != index) {
        return true;
      }
      const std::optional<std::int64_t> offset = offset_from_position(kernel_, each.arguments.back(), axis);
      return offset && *offset % vector == 0;
    };
    return aligned(operand, last, vector) && value(operand.shape[last]) % vector == 0 &&
           std::ranges::all_of(kernel_.code, counts_lanes);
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
    while (is_invariant_ ? !exact_quotient(extent, vector) : value(extent) % vector != 0) {
      vector = extent.is_constant() ? vector / 2 : 1;
    }
    schedule_.vector = vector;
    for (std::size_t index = 0; index < kernel_.operands.size(); ++index) {
      schedule_.vector_access[index] = vector > 1 && (aligned(kernel_.operands[index], axis, vector) ||
                                                      aligned_by_subscript(index, axis, vector));
    }
  }

  bool fits_the_cache() const {
    double bytes = 0;
    for (const View& operand : kernel_.operands) {
      const double reached =
          std::min(static_cast<double>(typical(product_of(operand.shape))),
                   static_cast<double>(typical(product_of(kernel_.outer))) * static_cast<double>(columns_));
      bytes += reached * static_cast<double>(width(operand));
    }
    return bytes <= kCachedBytes;
  }

  void choose_along_rows() {
    const std::int64_t vectors = divide_rounding_up(size_class(product_of(kernel_.inner)), schedule_.vector);
    const std::int64_t most_cached = kCachedElements / std::max(schedule_.vector, 4);
    // With few rows, latency decides, and more threads shorten it. With many, more loads a thread do better.
    const bool few_rows = size_class(product_of(kernel_.outer)) <= 512;
    std::int64_t threads = power_of_two_above(vectors);
    if (threads > kWarp) {
      threads = std::max<std::int64_t>(kWarp, few_rows ? std::min<std::int64_t>(threads, kGroupThreads) : 0);
      threads = std::max(
          threads, power_of_two_above(divide_rounding_up(vectors, few_rows ? most_cached : most_cached / 2)));
    }
    schedule_.row_threads =
        static_cast<int>(std::min<std::int64_t>(threads, std::min(limits_.max_group_threads, 512)));
    schedule_.group_rows = std::max(1, std::min(128, limits_.max_group_threads) / schedule_.row_threads);
    const std::int64_t visits = divide_rounding_up(vectors, schedule_.row_threads);
    schedule_.cached =
        visits <= most_cached && !KernelAnalysis(kernel_).has_limit() ? static_cast<int>(visits) : 0;
  }

  void choose_across_rows() {
    const int threads = std::min(kGroupThreads, limits_.max_group_threads);
    const std::int64_t vectors = divide_rounding_up(size_class(product_of(kernel_.outer)), schedule_.vector);
    // Enough neighbours to fill a 128-byte line, and more when there are rows to spare.
    std::int64_t neighbours = vectors >= 1 << 16 ? threads : std::max(8, kWarp / schedule_.vector);
    // Narrower groups make more of them, and leave each fewer partial results to gather. They use whole
    // 32-byte sectors, which is enough within the cache. Beyond it they need two.
    const std::int64_t fewest = neighbours / (fits_the_cache() ? 4 : 2);
    const std::int64_t wanted = fits_the_cache() ? limits_.multiprocessors / 5 : 4;
    while (size_class(product_of(kernel_.inner)) >= 1024 && neighbours > fewest &&
           vectors / neighbours < wanted) {
      neighbours /= 2;
    }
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

  /// In a pass after the first, every group gathers all partial results, so there should be few. Two groups
  /// of batched visits keep a multiprocessor busy, and are sure to fit on it together.
  std::int64_t groups_per_multiprocessor() const {
    if (!limits_.batches) {
      return 4;
    }
    const KernelAnalysis analysis(kernel_);
    return std::ranges::count_if(analysis.passes, &KernelAnalysis::Pass::visits_elements) > 1 ||
                   fits_the_cache()
               ? 2
               : 8;
  }

  void choose_splits() {
    if (kernel_.inner.empty()) {
      return;
    }
    constexpr std::int64_t kLeastVisits = 8;
    const std::int64_t visits =
        columns_ / (schedule_.along_rows ? schedule_.vector : 1) / schedule_.row_threads;
    const std::int64_t room = groups_per_multiprocessor() * limits_.multiprocessors /
                              std::max<std::int64_t>(groups_for(typical(product_of(kernel_.outer))), 1);
    const std::int64_t splits = std::min(room, visits / kLeastVisits);
    if (schedule_.cached > 0 || updates_a_row_in_place()) {
      return;
    }
    const std::int64_t cluster = std::min<std::int64_t>(
        limits_.cluster_groups, power_of_two_above(std::min(room, visits / 2) + 1) / 2);
    // A cluster saves launches, if it leaves no thread too long a loop.
    schedule_.clustered =
        cluster > 1 && visits >= kLeastVisits && fits_the_cache() && visits / cluster <= 4 * kLeastVisits;
    if (schedule_.clustered) {
      schedule_.splits = cluster;
    } else if (splits >= (limits_.batches ? 2 : 4)) {
      schedule_.splits = splits;
      schedule_.partial_bytes = aligned_size(splits * rows_ * 8);
    }
  }

  void choose_tile() {
    constexpr std::int64_t kLeastExtent = 16;
    const std::size_t last = kernel_.rank() - 1;
    if (!limits_.tiles || !kernel_.inner.empty() || kernel_.rank() < 2 ||
        schedule_.group_rows != kGroupThreads || value(kernel_.outer[last]) < 2 * kLeastExtent) {
      return;
    }
    for (const View& operand : kernel_.operands) {
      const auto axis = static_cast<std::size_t>(
          std::ranges::find_if(operand.strides, [](const Size& stride) { return stride == 1; }) -
          operand.strides.begin());
      const bool is_transposed =
          axis < last && operand.shape[last] != 1 && value(operand.shape[axis]) >= kLeastExtent;
      if (!is_transposed || value(product_of(operand.shape)) < rows_ / 4) {
        continue;
      }
      const int across = schedule_.vector > 1 ? 8 : 16;
      const int down = kGroupThreads / across;
      const Size& extent = kernel_.outer[axis];
      const int band = extent.is_constant() && value(extent) >= std::int64_t{64} * down ? 8 : 1;
      schedule_.tile = {axis, across, down, schedule_.vector == 1 ? 8 : width(operand) > 2 ? 4 : 2, band};
      schedule_.row_groups = rows_ / value(extent) / value(kernel_.outer[last]) * band *
                             divide_rounding_up(value(extent), std::int64_t{down} * band) *
                             divide_rounding_up(value(kernel_.outer[last]) / schedule_.vector, across);
      return;
    }
  }

  const Kernel& kernel_;
  const Block& block_;
  GpuLimits limits_;
  std::int64_t rows_;
  std::int64_t columns_;
  /// Whether any number of rows is summed as one would be.
  bool is_invariant_;
  SymbolValues typical_;
  KernelSchedule schedule_;
};

}  // namespace

std::optional<std::int64_t> offset_from_position(const Kernel& kernel, ValueId subscript, std::size_t axis) {
  const Instruction& instruction = kernel.code[subscript];
  if (instruction.type != DType::I32 && instruction.type != DType::I64) {
    return std::nullopt;
  }
  if (instruction.opcode != Opcode::Subtract) {
    return instruction.opcode == Opcode::Index && instruction.immediate == axis
               ? std::optional<std::int64_t>(0)
               : std::nullopt;
  }
  const Instruction& position = kernel.code[instruction.arguments[0]];
  const Instruction& start = kernel.code[instruction.arguments[1]];
  const auto number = Scalar{start.type, start.immediate}.as<std::int32_t>();
  const bool matches =
      position.opcode == Opcode::Index && position.immediate == axis && start.opcode == Opcode::Constant;
  return matches ? std::optional(-std::int64_t{number}) : std::nullopt;
}

KernelSchedule schedule_kernel(const Kernel& kernel, const Block& block, const GpuLimits& limits) {
  return Scheduler(kernel, block, limits).run();
}

}  // namespace tape
