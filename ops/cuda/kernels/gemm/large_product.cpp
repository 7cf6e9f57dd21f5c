// TiledProduct's form for large matmuls (see large_product.cuh).
#include "ops/cuda/kernels/gemm/tiled_product.h"

namespace tape::cuda {
namespace {

constexpr int kLargeRows = 128;
constexpr int kLargeColumns = 128;
constexpr int kLargePeers = 2;
constexpr int kLargeThreads = 384;
/// The depth of a slot, whose lines have 128 bytes.
constexpr std::uint32_t kSlotDepth = 64;
/// The warps' patches, the barriers, and room to align the slots.
constexpr Bytes kBesideSlots = 8 * 2048 + 128 + 1024;
constexpr Bytes kSlotBytes = Bytes{kLargeRows + kLargeColumns} * 128;
constexpr std::int64_t kLargeSlots = 6;
/// Past this depth, the library's faster multiplying wins back the pass that an epilogue would take.
constexpr std::int64_t kMostLargeDepth = 1024;

}  // namespace

Proposal TiledProduct::propose_large(const Matmul& matmul, const Request& request) {
  const Target& target = request.target;
  const TiledProduct tiled = of(matmul, request);
  const auto can_be_copied = [&](const Operand& operand) {
    return operand.piece == 16 &&
           (operand.sideways ? tiled.value(operand.depth_stride) >= tiled.value(operand.lines)
                             : tiled.value(operand.line_stride) >= tiled.value(tiled.depth_));
  };
  const std::int64_t columns = tiled.value(tiled.right_.lines);
  const std::int64_t depth = tiled.value(tiled.depth_);
  const std::int64_t tiles = tiled.value(tiled.left_.lines) / kLargeRows * (columns / kLargeColumns);
  // A product that is kept for a gradient has no epilogue on the tape, and must give the same bits whether or
  // not it is given one here. So its shape decides: an activation usually follows one that widens.
  const bool widens = depth >= kMostLargeDepth / 2 && columns >= 2 * depth;
  if (!is_narrow_float(tiled.type()) || tiled.value(matmul.left.shape[0]) != 1 ||
      (!matmul.epilogue && !widens)) {
    return Declined();
  }
  if (const auto unmet = first_unmet(
          {{target.gpu.wgmma, "this GPU lacks wgmma and TMA"},
           {tiles >= std::int64_t{2} * target.limits.multiprocessors,
            "there are too few tiles to fill the GPU"},
           {depth <= kMostLargeDepth, "past a depth of 1,024, cuBLASLt and a separate epilogue are faster"},
           {can_be_copied(tiled.left_) && can_be_copied(tiled.right_) && columns % 8 == 0,
            "an operand is transposed, or its rows are not aligned to 16 bytes"}})) {
    return *unmet;
  }
  if (std::optional<Declined> obstacle = tiled.obstacle()) {
    return *obstacle;
  }
  const FusedEpilogue fused = tiled.epilogue(request.epilogue, request.result_is_read_later);
  if (fused.fuses() && fused.most_lanes() == 8) {
    return tiled.large_plan(fused);
  }
  return matmul.epilogue ? Proposal(decline("the epilogue cannot be fused"))
                         : tiled.large_plan(tiled.epilogue(nullptr, true));
}

Plan TiledProduct::large_plan(const FusedEpilogue& fused) const {
  const std::int64_t clusters = request_->target.limits.multiprocessors / kLargePeers;
  PartWriter writer(request_->block);
  writer.add(fmt::format("typedef {} Stored;\n", name_of(type())));
  writer.constants({{"kRows", kLargeRows},
                    {"kColumns", kLargeColumns},
                    {"kPeers", kLargePeers},
                    {"kSlots", kLargeSlots},
                    {"kSideways", right_.sideways}});
  // A thread holds two sets of the epilogue's operands.
  fused.write(writer, 8, 4, kMostFetched / 2);
  write_sizes(writer);
  const auto map = [&](const Operand& operand, std::uint32_t lines) {
    return "return " +
           writer.tensor_map(operand.view,
                             operand.sideways ? std::array{value(operand.lines), value(depth_)}
                                              : std::array{value(depth_), value(operand.lines)},
                             value(operand.sideways ? operand.depth_stride : operand.line_stride),
                             {kSlotDepth, lines}) +
           ";";
  };
  writer.define("const void* left_map(const u64* words)", map(left_, kLargeRows));
  writer.define("const void* right_map(const u64* words)",
                map(right_, (right_.sideways ? kSlotDepth : kLargeColumns) / kLargePeers));
  writer.define("u32 clusters(const u64*)", fmt::format("return {};", clusters));
  write_multiply(writer, kLargeColumns);
  Part part = writer.finish(device_source("large_product.cuh"), clusters * kLargePeers, kLargeThreads);
  part.shared = kLargeSlots * kSlotBytes + kBesideSlots;
  part.cluster = kLargePeers;
  return fused.plan(std::move(part));
}

Proposal propose_persistent_gemm(const Request& request) {
  const auto* matmul = request.as<Matmul>();
  return matmul != nullptr ? TiledProduct::propose_large(*matmul, request) : Declined();
}

}  // namespace tape::cuda
