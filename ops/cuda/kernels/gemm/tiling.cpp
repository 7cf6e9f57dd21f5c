#include "ops/cuda/kernels/gemm/tiling.h"

#include <algorithm>
#include <bit>

namespace tape::cuda {
namespace {

/// Two blocks then fit on a multiprocessor, so the next launch can start beside this one.
constexpr Bytes kSlotsBytes = 96 << 10;
constexpr std::int64_t kMostSlots = 10;
constexpr std::int64_t kMostVisits = 16;

constexpr Bytes kTileLineBytes = 128;
constexpr double kBytesPerCycle = 40;

Tiling with_slots(Tiling tiling, const TiledShape& shape, const Target& target) {
  const Bytes slot = tiling.slot_bytes(shape);
  const Bytes partials = tiling.splits > 1 && tiling.columns > 32 ? 4 * tiling.rows * tiling.columns : 0;
  const Bytes room = std::min(kSlotsBytes, target.gpu.shared / 2 - 1024);
  const std::int64_t most = std::clamp<std::int64_t>((room - partials) / slot, 3, kMostSlots);
  const std::int64_t turns = divide_rounding_up(shape.depth, shape.turn_depth() * tiling.splits);
  const bool holds_all = shape.depth_is_static && turns <= most;
  tiling.slots = static_cast<int>(holds_all ? turns : most);
  // A spare slot lets wgmma run on into the next turn.
  const bool spares_one = tiling.slots > 3 && target.gpu.wgmma;
  tiling.ahead = holds_all ? tiling.slots : tiling.slots - (spares_one ? 2 : 1);
  return tiling;
}

/// In cycles of the busiest multiprocessor.
double estimated_time(const Tiling& tiling, const TiledShape& shape, const Target& target) {
  constexpr double kTurnLatency = 120;
  constexpr double kClusterLatency = 700;
  const auto waves =
      static_cast<double>(divide_rounding_up(tiling.blocks(shape), target.limits.multiprocessors));
  const auto turns = static_cast<double>(divide_rounding_up(shape.depth, shape.turn_depth() * tiling.splits));
  const auto lines = static_cast<double>(std::min<std::int64_t>(tiling.rows, shape.rows) + tiling.columns);
  const double elements = tiling.rows * tiling.columns;
  // Without wgmma, multiplying may take longer than loading.
  const double multiplying = target.gpu.wgmma ? 0 : elements * 64 / std::min(target.gpu.tensor_rate, 1024);
  const double turn = std::max({lines * kTileLineBytes / kBytesPerCycle, multiplying, kTurnLatency});
  const double ending = elements / 10 + (tiling.splits > 1 ? kClusterLatency : 0);
  return waves * (turns * turn + ending + 200);
}

}  // namespace

Bytes Tiling::slot_bytes(const TiledShape& shape) const {
  return (rows + std::max(columns, shape.n_major ? 64 : 0)) * kTileLineBytes;
}

Bytes Tiling::shared(const TiledShape& shape) const {
  const Bytes tiles = slots * slot_bytes(shape);
  const Bytes partials = rows * (columns + 8) * (splits > 1 ? 4 : shape.element);
  // The tiles start at a multiple of 1,024.
  return 1024 + (splits > 1 ? tiles + partials : std::max(tiles, partials));
}

Tiling choose_tiling(const TiledShape& shape, const Target& target) {
  std::vector<Tiling> choices;
  for (const auto& [rows, columns] : std::initializer_list<std::pair<int, int>>{
           {64, 8}, {64, 16}, {64, 32}, {64, 64}, {64, 128}, {128, 64}, {128, 128}}) {
    for (int splits = 1; splits <= (target.gpu.clusters && rows == 64 && columns <= 64 ? 8 : 1) &&
                         (splits - 1) * shape.turn_depth() < shape.depth;
         splits *= 2) {
      choices.push_back({rows, columns, splits});
    }
  }
  const auto time_of = [&](const Tiling& each) { return estimated_time(each, shape, target); };
  // The splits decide the order of the sums, which must not depend on the epilogue.
  const int splits = std::ranges::min(choices, {}, time_of).splits;
  std::erase_if(choices, [&](const Tiling& each) {
    return each.splits != splits || each.visits(shape.lanes) > kMostVisits;
  });
  return with_slots(std::ranges::min(choices, {}, time_of), shape, target);
}

DirectTiling choose_direct_tiling(const TiledShape& shape, const Target& target) {
  constexpr int kMostRegisters = 112;
  const auto all_steps = static_cast<std::uint64_t>(divide_rounding_up(shape.depth, 16));
  const auto covered =
      static_cast<std::int64_t>(shape.depth_is_static ? all_steps : std::bit_ceil(all_steps));
  std::vector<DirectTiling> choices;
  for (int shares = 1; shares <= 8; shares *= 2) {
    for (const auto& [rows, columns] : {std::pair{16, 8}, {16, 16}, {32, 8}, {32, 16}}) {
      const auto steps = static_cast<int>(divide_rounding_up(covered, shares));
      if (steps * (rows + columns) / 2 <= kMostRegisters) {
        choices.push_back({rows, columns * 8 / shares, shares, steps});
      }
    }
  }
  // A warp loads its own operands, and the visits of the epilogue come one after another.
  return std::ranges::min(choices, {}, [&](const DirectTiling& each) {
    const double loads = 8.0 * each.steps * 16 * (each.rows + each.warp_columns()) * 4 / kBytesPerCycle;
    const double ending = each.rows * each.columns * (each.shares + 8) / 32.0;
    return static_cast<double>(divide_rounding_up(each.blocks(shape), target.limits.multiprocessors)) *
           (loads + ending + 100);
  });
}

}  // namespace tape::cuda
