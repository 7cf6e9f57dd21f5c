#include "ops/cuda/kernels/recent_kernels.h"

#include <algorithm>
#include <list>

#include "ops/cuda/runtime/cuda_dialect.h"

namespace tape::cuda {
namespace {

/// More than a layer and its gradient have.
constexpr std::size_t kMostRemembered = 48;

/// All that the printer reads. The kernel's buffers are numbered in the order of its operands.
struct Original {
  SymbolValues symbols;
  KernelSchedule schedule;
  Kernel kernel;
  std::vector<Buffer> buffers;

  bool operator==(const Original& other) const {
    const auto are_alike = [](const Buffer& left, const Buffer& right) {
      return left.storage == right.storage && left.type == right.type && left.shape == right.shape;
    };
    return symbols == other.symbols && schedule == other.schedule && kernel == other.kernel &&
           std::ranges::equal(buffers, other.buffers, are_alike);
  }
};

const PrintedLaunches& printed(Original original) {
  using Entry = std::pair<Original, PrintedLaunches>;
  thread_local std::list<Entry> recent;
  if (const auto found = std::ranges::find(recent, original, &Entry::first); found != recent.end()) {
    recent.splice(recent.begin(), recent, found);
    return found->second;
  }
  PrintedLaunches launches =
      print_kernel(original.kernel, {original.buffers, original.symbols, {}}, original.schedule, dialect());
  if (recent.size() == kMostRemembered) {
    recent.pop_back();
  }
  return recent.emplace_front(std::move(original), std::move(launches)).second;
}

}  // namespace

PrintedLaunches print_or_recall(Kernel kernel, const Block& block, const KernelSchedule& schedule) {
  std::vector<BufferId> ids;
  std::vector<Buffer> buffers;
  for (View& operand : kernel.operands) {
    const auto number = static_cast<BufferId>(std::ranges::find(ids, operand.buffer) - ids.begin());
    if (number == ids.size()) {
      const Buffer& buffer = block.buffers[ids.emplace_back(operand.buffer)];
      buffers.push_back({"", buffer.storage, buffer.type, buffer.shape});
    }
    operand.buffer = number;
  }
  PrintedLaunches launches = printed({block.symbols, schedule, std::move(kernel), std::move(buffers)});
  for (PrintedKernel& each : launches.kernels) {
    for (KernelParameter& parameter : each.parameters) {
      parameter.value =
          parameter.kind == KernelParameter::Kind::Buffer ? ids[parameter.value] : parameter.value;
    }
  }
  return launches;
}

}  // namespace tape::cuda
