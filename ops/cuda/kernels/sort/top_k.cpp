// Plans top_k.cuh.
#include <algorithm>

#include "ops/cuda/kernels/sort/sort.h"

namespace tape::cuda {
namespace {

constexpr std::int64_t kMostPickedInBlock = 1024;
/// Up to this length, sorting the whole row takes no longer.
constexpr std::int64_t kLongestSortedWhole = 512;

/// A block reads each group's best key, and then the elements of k groups. This evens the two out.
std::int64_t group_bits_for(const SortRows& rows) {
  constexpr std::int64_t kShortestGrouped = 8192;
  const auto bits =
      static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(rows.length / rows.kept))) / 2;
  return rows.length >= kShortestGrouped && bits >= 2 ? bits : 0;
}

}  // namespace

Proposal propose_top_k(const Request& request) {
  const OrDeclined<SortRows> rows = rows_to_sort(request, false);
  if (!rows) {
    return rows.declined();
  }
  if (auto unmet =
          first_unmet({{rows->kept <= kMostPickedInBlock, "k is over 1,024"},
                       {rows->length > kLongestSortedWhole, "a row of up to 512 is sorted whole"}})) {
    return *unmet;
  }
  PassList passes(request);
  const std::int64_t bits = group_bits_for(*rows);
  const std::int64_t group = std::int64_t{1} << bits;
  const std::int64_t groups = divide_rounding_up(rows->length, group);
  const WorkspaceOffset best = passes.reserve(bits > 0 ? rows->rows * groups * rows->key_bytes() : 0);
  const auto add = [&](std::string_view function, const std::string& settings, std::int64_t blocks,
                       std::int64_t threads) {
    passes.add(rows->pass({"bitonic_sort.cuh", "top_k.cuh"}, function, settings, {best, groups, bits}, blocks,
                          threads));
  };
  if (bits > 0) {
    const std::int64_t width =
        std::min<std::int64_t>(group, access_width(request, {&std::get<View>(rows->input), 1}, rows->length));
    // Four accesses for each lane, but at least eight lanes side by side.
    const std::int64_t lanes = std::min(group / width, std::clamp<std::int64_t>(group / width / 4, 8, 32));
    add("best_of_groups", fmt::format(", {}, {}", lanes, width),
        divide_rounding_up(rows->rows * groups * lanes, kPassThreads), kPassThreads);
  }
  // The block sorts at least twice k candidates.
  const bool has_few_rows = rows->rows <= request.target.gpu.multiprocessors;
  const std::int64_t capacity =
      std::max<std::int64_t>(has_few_rows ? 512 : 64, power_of_two_above(2 * rows->kept));
  const std::int64_t threads = std::min<std::int64_t>(capacity, 512);
  add("top_k_of_rows", fmt::format(", {}, {}, {}", threads, capacity / threads, bits > 0), rows->rows,
      threads);
  return passes.finish();
}

}  // namespace tape::cuda
