// Selection by weight, as a radix select. Each round sums the weights by the next digit of the keys, finds
// the digit at which the amount is reached, and keeps only the elements that have it. One thread takes a row.
#include "ops/definitions/composites/threshold.h"

#include <numeric>

#include "ops/cpu/routine.h"
#include "ops/cpu/routines/sort_keys.h"

namespace tape::cpu {
namespace {

template <typename Bits>
class ThresholdRoutine final : public Routine {
 public:
  ThresholdRoutine(const Composite& composite, const Request& request)
      : keys_(request.type_of(composite.inputs[0]), true),
        shape_(request.shape_of(composite.inputs[0])),
        values_(request.dense(composite.inputs[0])),
        amounts_(request.dense(composite.inputs[1])),
        weights_(composite.inputs.size() == 3 ? std::optional(request.dense(composite.inputs[2]))
                                              : std::nullopt),
        thresholds_(request.dense(composite.outputs[0])) {}

  Bytes workspace(int threads) const override { return threads * shape_[1] * Bytes{sizeof(Entry)}; }

  void run(const RunContext& context) const override {
    context.run_tasks(shape_[0], [&](Index row, int thread) {
      thresholds_.in<Bits>(context)[row] =
          select(context, row, reinterpret_cast<Entry*>(context.scratch) + thread * shape_[1]);
    });
  }

 private:
  struct Entry {
    Bits value;
    std::int32_t weight;
  };

  Bits select(const RunContext& context, Index row, Entry* entries) const {
    Entry* end = entries;
    Index total = 0;
    for (Index at = row * shape_[1]; at < (row + 1) * shape_[1]; ++at) {
      *end = {values_.in<Bits>(context)[at],
              weights_ ? std::max(weights_->in<std::int32_t>(context)[at], 0) : 1};
      total += end->weight;
      end += end->weight > 0 ? 1 : 0;
    }
    if (total == 0) {
      return 0;
    }
    Index amount = std::clamp<Index>(amounts_.in<Index>(context)[row], 1, total);
    for (int shift = 8 * sizeof(Bits) - 8; shift >= 0 && end - entries > 1; shift -= 8) {
      const auto digit_of = [&](const Entry& entry) {
        return static_cast<std::uint8_t>(keys_.of(entry.value) >> shift);
      };
      std::array<Index, 256> sums{};
      std::for_each(entries, end, [&](const Entry& entry) { sums[digit_of(entry)] += entry.weight; });
      int digit = 0;
      for (; sums[digit] < amount; ++digit) {
        amount -= sums[digit];
      }
      end = std::remove_if(entries, end, [&](const Entry& entry) { return digit_of(entry) != digit; });
    }
    return entries->value;
  }

  SortKeys<Bits> keys_;
  Shape shape_;
  DenseOperand values_;
  DenseOperand amounts_;
  std::optional<DenseOperand> weights_;
  DenseOperand thresholds_;
};

}  // namespace

Proposal propose_threshold(const Request& request) {
  const Composite* composite = request.composite(kThreshold);
  if (composite == nullptr) {
    return Declined();
  }
  return visit_bits(request.type_of(composite->inputs[0]), [&](auto bits) {
    return proposed<ThresholdRoutine<decltype(bits)>>(*composite, request);
  });
}

}  // namespace tape::cpu
