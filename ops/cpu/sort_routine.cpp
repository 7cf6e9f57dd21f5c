// Sorting and top-k. Elements become unsigned keys that compare as they sort, each with its position, so that
// no two are equal. Long rows take a radix sort. For the first k, a buffer of candidates is cut down to k
// whenever it fills, after which only a key below the k-th can enter. One thread takes a whole row.
#include <algorithm>
#include <array>
#include <numeric>

#include "ops/cpu/routine.h"
#include "ops/definitions/composites/sort.h"

namespace tape::cpu {
namespace {

struct SortEntry {
  std::uint64_t key;
  std::int64_t position;

  bool operator<(const SortEntry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

class SortKeys {
 public:
  SortKeys(DType type, bool descending)
      : kind_(traits_of(type).kind),
        sign_(std::uint64_t{1} << (8U * bytes_of(type) - 1)),
        all_(sign_ | (sign_ - 1)),
        infinity_(is_float(type) ? sign_ - static_cast<std::uint64_t>(1 / epsilon_of(type)) : 0),
        inversion_(descending ? all_ : 0) {}

  /// Every NaN has the largest key, and both zeros have one key.
  std::uint64_t of(std::uint64_t bits) const {
    if (kind_ == DTypeKind::Float) {
      const std::uint64_t magnitude = bits & ~sign_;
      bits = magnitude > infinity_ ? all_ : (bits & sign_) != 0 ? sign_ - magnitude : sign_ + magnitude;
    }
    return (kind_ == DTypeKind::Signed ? bits ^ sign_ : bits) ^ inversion_;
  }

 private:
  DTypeKind kind_;
  std::uint64_t sign_;
  std::uint64_t all_;
  std::uint64_t infinity_;
  std::uint64_t inversion_;
};

/// Stable, by the keys' low `bytes`. Gives whichever of the two spans then holds the entries.
std::span<SortEntry> radix_sorted(std::span<SortEntry> entries, std::span<SortEntry> spare, unsigned bytes) {
  for (unsigned shift = 0; shift < 8 * bytes; shift += 8) {
    const auto digit_of = [shift](const SortEntry& entry) {
      return static_cast<std::uint8_t>(entry.key >> shift);
    };
    std::array<std::size_t, 256> starts{};
    std::ranges::for_each(entries, [&](const SortEntry& entry) { ++starts[digit_of(entry)]; });
    if (starts[digit_of(entries[0])] < entries.size()) {
      std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::size_t{0});
      std::ranges::for_each(entries,
                            [&](const SortEntry& entry) { spare[starts[digit_of(entry)]++] = entry; });
      std::swap(entries, spare);
    }
  }
  return entries;
}

template <typename Bits>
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
                                              : std::nullopt) {}

  Bytes workspace(int threads) const override {
    return shares(threads) * 2 * capacity_ * Bytes{sizeof(SortEntry)};
  }

  void run(const RunContext& context) const override {
    const std::int64_t count = shares(context.pool.threads());
    context.run_tasks(count, [&](std::int64_t share, int /*thread*/) {
      SortEntry* const entries = reinterpret_cast<SortEntry*>(context.scratch) + share * 2 * capacity_;
      const std::int64_t each = divide_rounding_up(rows_, count);
      for (std::int64_t row = share * each; row < std::min(rows_, (share + 1) * each) && !context.cancelled;
           ++row) {
        sort_row(context, row, entries);
      }
    });
  }

 private:
  std::int64_t shares(int threads) const {
    return std::min({std::int64_t{threads}, rows_, divide_rounding_up(rows_ * length_, 4096)});
  }

  /// Leaves the row's first `kept_` among the entries, and gives how many there are.
  std::int64_t select(const Bits* row, SortEntry* entries) const {
    std::int64_t count = 0;
    std::optional<std::uint64_t> bound;
    for (std::int64_t position = 0; position < length_; ++position) {
      const std::uint64_t key = keys_.of(row[position]);
      if (bound && key >= *bound) {
        continue;
      }
      if (count == capacity_) {
        std::nth_element(entries, entries + kept_ - 1, entries + count);
        bound = entries[kept_ - 1].key;
        count = kept_;
      }
      entries[count++] = {key, position};
    }
    return count;
  }

  void sort_row(const RunContext& context, std::int64_t row, SortEntry* room) const {
    constexpr std::int64_t kLeastForRadix = 64;
    const Bits* const from = input_.in<Bits>(context) + row * length_;
    std::span entries(room, select(from, room));
    if (capacity_ == length_ && length_ >= kLeastForRadix) {
      entries = radix_sorted(entries, {room + length_, entries.size()}, sizeof(Bits));
    } else {
      std::sort(entries.begin(), entries.end());
    }
    for (std::int64_t rank = 0; rank < kept_; ++rank) {
      order_.in<std::int64_t>(context)[row * kept_ + rank] = entries[rank].position;
      if (values_) {
        values_->in<Bits>(context)[row * kept_ + rank] = from[entries[rank].position];
      }
    }
  }

  SortKeys keys_;
  std::int64_t length_;
  std::int64_t kept_;
  std::int64_t rows_;
  std::int64_t capacity_;
  DenseOperand input_;
  DenseOperand order_;
  std::optional<DenseOperand> values_;
};

}  // namespace

Proposal propose_sort(const Request& request) {
  const Composite* composite =
      request.composite(kSort) != nullptr ? request.composite(kSort) : request.composite(kTopK);
  switch (composite != nullptr ? bytes_of(request.type_of(composite->inputs[0])) : 0) {
    case 1: return proposed<SortRoutine<std::uint8_t>>(*composite, request);
    case 2: return proposed<SortRoutine<std::uint16_t>>(*composite, request);
    case 4: return proposed<SortRoutine<std::uint32_t>>(*composite, request);
    case 8: return proposed<SortRoutine<std::uint64_t>>(*composite, request);
    default: return Declined();
  }
}

}  // namespace tape::cpu
