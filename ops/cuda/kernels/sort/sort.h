// Plans bitonic_sort.cuh and radix_sort.cuh, for sorts and for the kernels that start with one.
#pragma once

#include "ops/cuda/kernels/passes.h"

namespace tape::cuda {

/// Positions are 32 bits wide, and a look-back word has 30 for a count, the last tile's padding included.
inline constexpr std::int64_t kLongestSortedRow = (std::int64_t{1} << 30) - (1 << 14);

/// As SortRows in sort_keys.cuh.
struct SortRows {
  PassArgument input;
  PassArgument values;
  PassArgument order;
  PassArgument places;
  std::int64_t rows = 0;
  std::int64_t length = 0;
  std::int64_t kept = 0;
  std::int64_t parameter = 0;
  /// The device's class of keys, and how many of their bits can differ.
  std::string keys;
  std::int64_t key_bits = 0;

  /// Along the last axis of a dense view, with no results yet.
  static SortRows of_elements(const Request& request, const View& input, bool descending);

  Bytes key_bytes() const { return key_bits > 32 ? 8 : 4; }
  /// A pass whose arguments start with these rows.
  Pass pass(std::vector<std::string_view> files, std::string_view function, const std::string& settings,
            std::vector<PassArgument> arguments, std::int64_t blocks, std::int64_t threads) const;
  /// Why no kernel here takes them, if so.
  std::optional<Declined> objection() const;
};

/// The rows of a sort or a top_k, if the request is one and has no objection.
OrDeclined<SortRows> rows_to_sort(const Request& request, bool takes_sort);

void add_sort(const SortRows& rows, PassList& passes);

}  // namespace tape::cuda
