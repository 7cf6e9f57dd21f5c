// Plans prefix_sum.cuh.
#include "ops/definitions/composites/prefix_sum.h"

#include <algorithm>

#include "ops/cuda/kernels/passes.h"

namespace tape::cuda {
namespace {

/// A warp walks along a row of up to this length. Longer ones are cut into tiles.
constexpr std::int64_t kLongestWalkedRow = 2048;
/// The tree of the tiles' totals has four levels of 32 children.
constexpr std::int64_t kMostScanTiles = 1 << 20;

struct Scan {
  PassArgument input;
  PassArgument output;
  DType type;
  bool reverse;
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
  int width;

  Pass pass(std::string_view function, const std::string& settings, std::vector<PassArgument> arguments,
            std::int64_t threads) const {
    arguments.insert(arguments.begin(), {input, output});
    return {{"block_scan.cuh", "prefix_sum.cuh"},
            fmt::format("{}<{}, {}, {}>", function, name_of(type), reverse, settings),
            std::move(arguments),
            divide_rounding_up(threads, kPassThreads),
            kPassThreads};
  }
};

Pass short_rows(const Scan& scan) {
  const std::int64_t accesses = power_of_two_above(divide_rounding_up(scan.length, scan.width));
  const std::int64_t lanes = std::min<std::int64_t>(accesses, 32);
  const std::int64_t rounds = std::min<std::int64_t>(accesses / lanes, 4);
  return scan.pass("scan_short_rows", fmt::format("{}, {}, {}", lanes, scan.width, rounds),
                   {scan.outer, scan.length}, scan.outer * lanes);
}

Proposal long_rows(const Scan& scan, PassList& passes) {
  const Bytes sum_bytes = bytes_of(compute_type(scan.type));
  // A thread holds up to 256 bytes of sums. On an H200, 128 took a tenth longer, and 64 a third.
  const std::int64_t most_rounds = std::min<std::int64_t>(16, 256 / sum_bytes / scan.width);
  const std::int64_t round = std::int64_t{kPassThreads} * scan.width;
  const std::int64_t rounds =
      std::min(most_rounds, power_of_two_above(divide_rounding_up(scan.length, round)));
  const std::int64_t tiles = divide_rounding_up(scan.length, round * rounds);
  if (tiles > kMostScanTiles) {
    return decline("a row has more than {} elements", kMostScanTiles * round * rounds);
  }
  std::int64_t nodes = 0;
  for (std::int64_t level = tiles; level > 0; level /= 32) {
    nodes += level;
  }
  const WorkspaceOffset tree =
      tiles > 1 ? passes.reserve_zeroed(scan.outer * nodes * 2 * sum_bytes) : WorkspaceOffset();
  Pass pass = scan.pass("scan_long_rows", fmt::format("{}, {}, {}", kPassThreads, scan.width, rounds),
                        {scan.outer, scan.length, tree, tiles, nodes}, scan.outer * tiles * kPassThreads);
  pass.residents = 2;
  passes.add(pass);
  return passes.finish();
}

void add_column_scan(const Scan& scan, PassList& passes) {
  constexpr std::int64_t kShortestSegment = 32;
  const std::int64_t columns = scan.outer * scan.inner / scan.width;
  const std::int64_t wanted = std::int64_t{512} * passes.request().target.gpu.multiprocessors;
  // Segments cost a second read, so they are used only where the columns alone leave most of the GPU idle.
  const std::int64_t segment_length =
      4 * columns >= wanted || scan.length <= 2 * kShortestSegment
          ? scan.length
          : std::max(kShortestSegment, divide_rounding_up(scan.length * columns, 2 * wanted));
  const std::int64_t segments = divide_rounding_up(scan.length, segment_length);
  const DType sum_type = compute_type(scan.type);
  const WorkspaceOffset totals =
      passes.reserve(segments > 1 ? bytes_of(sum_type, {scan.outer, segments, scan.inner}) : 0);
  const auto add = [&](bool sums_only) {
    passes.add(scan.pass("scan_columns", fmt::format("{}, {}", scan.width, sums_only),
                         {totals, scan.outer, scan.length, scan.inner, segments, segment_length},
                         columns * segments));
  };
  if (segments > 1) {
    add(true);
    add_column_scan({totals, totals, sum_type, false, scan.outer, segments, scan.inner, scan.width}, passes);
  }
  add(false);
}

}  // namespace

Proposal propose_prefix_sum(const Request& request) {
  const Composite* composite = request.composite(kPrefixSum);
  if (composite == nullptr) {
    return Declined();
  }
  const PrefixSumSettings settings = PrefixSumSettings::of(*composite);
  const std::array views = {composite->inputs[0], composite->outputs[0]};
  const auto [outer, length, inner] = settings.in_three_axes(evaluate(views[0].shape, request.block.symbols));
  if (outer * length * inner == 0) {
    return decline("it has no elements");
  }
  // A single row that starts at an aligned address may end anywhere.
  const std::int64_t run = inner > 1 ? inner : outer > 1 || settings.reverse ? length : 0;
  const Scan scan{views[0], views[1], request.type_of(views[0]),        settings.reverse, outer,
                  length,   inner,    access_width(request, views, run)};
  PassList passes(request);
  if (inner > 1) {
    add_column_scan(scan, passes);
  } else if (length <= kLongestWalkedRow) {
    passes.add(short_rows(scan));
  } else {
    return long_rows(scan, passes);
  }
  return passes.finish();
}

}  // namespace tape::cuda
