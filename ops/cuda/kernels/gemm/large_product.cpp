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

std::optional<TiledProduct> TiledProduct::large(const Matmul& matmul, const Block& block,
                                                const Target& target) {
  TiledProduct tiled = whatever_its_size(matmul, block, target);
  tiled.large_ = true;
  const auto can_be_copied = [&](const Operand& operand) {
    return operand.piece == 16 &&
           (operand.sideways ? tiled.value(operand.depth_stride) >= tiled.value(operand.lines)
                             : tiled.value(operand.line_stride) >= tiled.value(tiled.depth_));
  };
  const std::int64_t columns = tiled.value(tiled.right_.lines);
  const std::int64_t depth = tiled.value(tiled.depth_);
  const std::int64_t tiles = tiled.value(tiled.left_.lines) / kLargeRows * (columns / kLargeColumns);
  const bool is_possible = is_narrow_float(tiled.type()) && tiled.is_possible() &&
                           tiled.value(matmul.left.shape[0]) == 1 && can_be_copied(tiled.left_) &&
                           can_be_copied(tiled.right_) && columns % 8 == 0;
  if (!is_possible || of(matmul, block, target) || tiles < std::int64_t{2} * target.limits.multiprocessors ||
      depth > kMostLargeDepth) {
    return std::nullopt;
  }
  // A product that is kept for a gradient has no epilogue on the tape, and must give the same bits whether or
  // not it is given one here. So its shape decides: an activation usually follows one that widens.
  const bool suits = matmul.epilogue ? tiled.can_take(*matmul.epilogue)
                                     : depth >= kMostLargeDepth / 2 && columns >= 2 * depth;
  return suits ? std::optional(tiled) : std::nullopt;
}

Part TiledProduct::large_part(const Kernel* epilogue, bool stores_product) const {
  const std::int64_t clusters = target_->limits.multiprocessors / kLargePeers;
  PartWriter writer(*block_);
  writer.add(fmt::format("typedef {} Stored;\n", name_of(type())));
  writer.constants({{"kRows", kLargeRows},
                    {"kColumns", kLargeColumns},
                    {"kPeers", kLargePeers},
                    {"kSlots", kLargeSlots},
                    {"kSideways", right_.sideways}});
  write_ending(writer, epilogue, vector_schedule(epilogue), 4, stores_product);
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
  Part part = writer.finish(
#include "large_product.cuh.inc"
      , clusters * kLargePeers, kLargeThreads);
  part.shared = kLargeSlots * kSlotBytes + kBesideSlots;
  part.cluster = kLargePeers;
  return part;
}

}  // namespace tape::cuda
