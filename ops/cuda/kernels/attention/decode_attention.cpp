// Plans attention for one query, or a few, over a cache.
#include <algorithm>
#include <bit>

#include "ops/cuda/kernels/attention/attention_problem.h"

namespace tape::cuda {
namespace {

constexpr int kDecodeThreads = 512;
constexpr int kSplitThreads = 128;
/// A multiprocessor holds this many blocks of the split kernel, whose slices take a third of its memory.
constexpr int kSplitResidents = 3;
/// Up to this many blocks for each, finer shares of the keys even out the load.
constexpr std::int64_t kSplitBlocks = 8;

/// How split_kv_attention.cuh is launched.
struct KvSplit {
  std::int64_t warp_keys;
  std::int64_t tiles;
  std::int64_t tile_rows;
  std::int64_t slices;
  /// The blocks of a tile, and whether they also merge its slices.
  std::int64_t blocks = 1;
  bool merges = true;
};

KvSplit choose_kv_split(const AttentionProblem& problem) {
  const Target& target = problem.request.target;
  const std::int64_t rows = problem.queries * (problem.heads / problem.key_heads);
  const std::int64_t warp_keys = keys_for_a_warp(problem.padded_size(), problem.type);
  KvSplit split{warp_keys, problem.batch * problem.key_heads * divide_rounding_up(rows, 16),
                std::min<std::int64_t>(rows, 16),
                divide_rounding_up(problem.keys, warp_keys * kSplitThreads / 32)};
  const std::int64_t room = kSplitBlocks * target.limits.multiprocessors;
  while (target.gpu.clusters && split.blocks < std::min<std::int64_t>(split.slices, 8) &&
         2 * split.blocks * split.tiles <= room) {
    split.blocks *= 2;
  }
  // A second launch costs about as much as one more slice in each block.
  const bool fills_the_gpu = 2 * split.blocks * split.tiles > room && split.slices <= 32 * split.blocks;
  if (!fills_the_gpu && split.slices > 2 * split.blocks) {
    split.blocks = std::min(split.slices, divide_rounding_up(2 * room, split.tiles));
    split.merges = false;
  }
  return split;
}

Subkernel kv_split_subkernel(const AttentionProblem& problem, const KvSplit& split, bool merges_only) {
  const std::int64_t merge_warps = split.tile_rows * divide_rounding_up(problem.size, 32);
  const std::int64_t blocks =
      merges_only ? divide_rounding_up(merge_warps, kSplitThreads / 32) : split.blocks;
  SubkernelWriter writer(problem.request.block);
  problem.write_tiles(writer);
  writer.constants({{"kThreads", kSplitThreads},
                    {"kWarpKeys", split.warp_keys},
                    {"kCluster", split.merges ? blocks : 0},
                    {"kEarlyBlocks", 2 * problem.request.target.limits.multiprocessors},
                    {"kMergesOnly", merges_only}});
  writer.add(device_source("partial_attention.cuh"));
  writer.define("u32 tile_blocks(const u64* args)",
                fmt::format("return {};", split.merges ? "kCluster" : writer.argument("u32", blocks)));
  writer.define("f32* partials(const u64* args)", fmt::format("return (f32*){};", writer.workspace()));
  Subkernel subkernel =
      writer.finish(device_source("split_kv_attention.cuh"), split.tiles * blocks, kSplitThreads);
  subkernel.shared = merges_only ? 0 : (16 + 2 * split.warp_keys * kSplitThreads / 32) * problem.row_bytes();
  subkernel.cluster = split.merges ? static_cast<int>(blocks) : 1;
  subkernel.residents = problem.size <= 128 ? kSplitResidents : 2;
  if (problem.settings.lengths) {
    subkernel.early_reads = {problem.composite.inputs[*problem.settings.lengths].buffer};
  }
  return subkernel;
}

}  // namespace

Proposal propose_decode_attention(const Request& request) {
  const Composite* attention = request.composite(kAttention);
  if (attention == nullptr || request.value(attention->inputs[0].shape[1]) != 1) {
    return Declined();
  }
  const AttentionProblem problem(*attention, request);
  const AttentionSettings& settings = problem.settings;
  const bool plain = !settings.bias && !settings.noise && settings.window == 0 &&
                     (settings.lengths || !settings.causal) && attention->outputs.size() == 1;
  // One block reads all of a head's keys. That has the least latency while they are few.
  const bool is_small =
      problem.keys <= 256 && problem.batch * problem.heads <= request.target.limits.multiprocessors;
  if (const auto unmet =
          first_unmet({{request.target.gpu.mma ? is_small : problem.keys <= 2048,
                        "the cache or the batch is too large for a block to take a whole head"},
                       {plain, "it has a bias, dropout, a window or a gradient"},
                       {problem.size >= 8 && problem.size <= 256 &&
                            std::has_single_bit(static_cast<std::uint64_t>(problem.size)),
                        "a head's size is not a power of two from 8 to 256"}})) {
    return *unmet;
  }
  if (std::optional<Declined> obstacle = problem.layout_obstacle()) {
    return *obstacle;
  }
  SubkernelWriter writer(request.block);
  problem.write(writer);
  writer.constants({{"kThreads", kDecodeThreads}});
  Subkernel subkernel =
      writer.finish(device_source("decode_attention.cuh"), problem.batch * problem.heads, kDecodeThreads);
  subkernel.shared = kDecodeThreads / 32 * (problem.size + 2) * 4;
  return Plan({std::vector{std::move(subkernel)}, request.command().accesses});
}

Proposal propose_split_kv_attention(const Request& request) {
  const Composite* attention = request.composite(kAttention);
  if (attention == nullptr) {
    return Declined();
  }
  const AttentionProblem problem(*attention, request);
  if (problem.queries > 16 || (problem.queries > 1 && problem.keys <= 128)) {
    return Declined();
  }
  if (std::optional<Declined> obstacle = problem.tile_obstacle(256)) {
    return *obstacle;
  }
  if (problem.settings.noise || attention->outputs.size() > 1) {
    return decline("it has dropout or a gradient");
  }
  const KvSplit split = choose_kv_split(problem);
  std::vector<Subkernel> subkernels = {kv_split_subkernel(problem, split, false)};
  if (subkernels[0].shared > request.target.gpu.shared) {
    return decline("a slice needs {} bytes of shared memory", subkernels[0].shared);
  }
  if (!split.merges) {
    subkernels.push_back(kv_split_subkernel(problem, split, true));
  }
  return Plan({.work = std::move(subkernels),
               .accesses = request.command().accesses,
               .workspace = split.tiles * split.slices * split.tile_rows * (problem.padded_size() + 4) * 4});
}

}  // namespace tape::cuda
