// Sorting and top-k. An entry is an element's key above its position, so no two are equal and any sort is
// stable. Highway's vectorised quicksort sorts them. For the first k, a buffer of candidates is cut down to k
// whenever it fills, after which only a key below the k-th can enter. One thread takes a whole row.
#include "ops/definitions/composites/sort.h"

#include <hwy/contrib/sort/vqsort.h>

#include "ops/cpu/routine.h"
#include "ops/cpu/routines/sort_keys.h"

namespace tape::cpu {
namespace {

/// Entry is std::uint64_t or hwy::uint128_t.
template <typename Bits, typename Entry>
class SortRoutine final : public Routine {
 public:
  SortRoutine(const Composite& composite, const Request& request)
      : keys_(request.type_of(composite.inputs[0]), SortSettings::of(composite).descending),
        length_(request.shape_of(composite.inputs[0]).back()),
        kept_(request.shape_of(composite.outputs[0]).back()),
        rows_(kept_ == 0 ? 0 : count_of(request.shape_of(composite.outputs[0])) / kept_),
        capacity_(kept_ > length_ / 8 ? length_ : std::min(length_, 2 * kept_ + 16)),
        input_(request.dense(composite.inputs[0])),
        order_(request.dense(composite.outputs[0])),
        values_(composite.outputs.size() == 2 ? std::optional(request.dense(composite.outputs[1]))
                                              : std::nullopt),
        sorters_(shares(request.threads)) {}

  Bytes workspace(int threads) const override { return shares(threads) * capacity_ * Bytes{sizeof(Entry)}; }

  void run(const RunContext& context) const override {
    const std::int64_t count = shares(context.pool.threads());
    context.run_tasks(count, [&](std::int64_t share, int /*thread*/) {
      Entry* const entries = reinterpret_cast<Entry*>(context.scratch) + share * capacity_;
      const std::int64_t each = divide_rounding_up(rows_, count);
      for (std::int64_t row = share * each; row < std::min(rows_, (share + 1) * each) && !context.cancelled;
           ++row) {
        sort_row(context, row, entries, sorters_[share]);
      }
    });
  }

 private:
  std::int64_t shares(int threads) const {
    return std::min({std::int64_t{threads}, rows_, divide_rounding_up(rows_ * length_, 4096)});
  }

  static constexpr bool kIsWide = sizeof(Entry) > 8;

  /// The key, and the position.
  static std::pair<std::uint64_t, std::uint64_t> halves_of(const Entry& entry) {
    if constexpr (kIsWide) {
      return {entry.hi, entry.lo};
    } else {
      return {entry >> 32U, static_cast<std::uint32_t>(entry)};
    }
  }
  static Entry entry_of(std::uint64_t key, std::uint64_t position) {
    if constexpr (kIsWide) {
      return {position, key};
    } else {
      return key << 32U | position;
    }
  }

  /// Leaves the row's first `kept_` among the entries, and gives how many there are.
  Index select(const Bits* row, Entry* entries) const {
    const SortKeys<Bits> keys = keys_;
    const Index length = length_;
    Index count = capacity_;
    for (Index position = 0; position < count; ++position) {
      entries[position] = entry_of(keys.of(row[position]), position);
    }
    for (Index position = count; position < length;) {
      std::nth_element(entries, entries + kept_ - 1, entries + count);
      const std::uint64_t bound = halves_of(entries[kept_ - 1]).first;
      for (count = kept_; position < length && count < capacity_; ++position) {
        if (const Bits key = keys.of(row[position]); key < bound) [[unlikely]] {
          entries[count++] = entry_of(key, position);
        }
      }
    }
    return count;
  }

  void sort_row(const RunContext& context, Index row, Entry* entries, const hwy::Sorter& sorter) const {
    // Below this, the standard sort was faster on an EPYC.
    constexpr Index kLeastForVectors = 24;
    const Bits* const from = input_.in<Bits>(context) + row * length_;
    const Index count = select(from, entries);
    if (count >= kLeastForVectors) {
      sorter(entries, count, hwy::SortAscending());
    } else {
      std::sort(entries, entries + count);
    }
    for (Index rank = 0; rank < kept_; ++rank) {
      const std::uint64_t position = halves_of(entries[rank]).second;
      order_.in<std::uint64_t>(context)[row * kept_ + rank] = position;
      if (values_) {
        values_->in<Bits>(context)[row * kept_ + rank] = from[position];
      }
    }
  }

  SortKeys<Bits> keys_;
  std::int64_t length_;
  std::int64_t kept_;
  std::int64_t rows_;
  std::int64_t capacity_;
  DenseOperand input_;
  DenseOperand order_;
  std::optional<DenseOperand> values_;
  std::vector<hwy::Sorter> sorters_;
};

}  // namespace

Proposal propose_sort(const Request& request) {
  const Composite* composite =
      request.composite(kSort) != nullptr ? request.composite(kSort) : request.composite(kTopK);
  if (composite == nullptr) {
    return Declined();
  }
  return visit_bits(request.type_of(composite->inputs[0]), [&]<typename Bits>(Bits) {
    if constexpr (sizeof(Bits) <= 4) {
      if (request.shape_of(composite->inputs[0]).back() <= Index{1} << 32) {
        return proposed<SortRoutine<Bits, std::uint64_t>>(*composite, request);
      }
    }
    return proposed<SortRoutine<Bits, hwy::uint128_t>>(*composite, request);
  });
}

}  // namespace tape::cpu
