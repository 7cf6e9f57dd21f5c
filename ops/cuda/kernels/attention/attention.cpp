#include "ops/cuda/kernels/attention/attention.h"

#include <algorithm>
#include <bit>

#include "ops/definitions/composites/attention.h"

namespace tape::cuda {
namespace {

/// A thread reads this many elements of a head at once.
constexpr std::int64_t kHeadVector = 8;
/// One block reads all of a head's keys, so past this many the fallback's wider spread wins.
constexpr std::int64_t kMostCachedKeys = 2048;
constexpr int kDecodeThreads = 512;
/// Past this many keys the library's kernels win.
constexpr std::int64_t kMostShortKeys = 512;
constexpr int kShortThreads = 128;
constexpr std::int64_t kBlockQueries = 64;

bool holds_whole_vectors(const View& view, std::int64_t size, const Block& block) {
  const Shape shape = evaluate(view.shape, block.symbols);
  const Shape strides = evaluate(view.strides, block.symbols);
  const auto is_aligned = [&](std::size_t axis) {
    return shape[axis] == 1 || strides[axis] % kHeadVector == 0;
  };
  return count_of(shape) > 0 && shape[3] == size && strides[3] == 1 &&
         view.offset.evaluate(block.symbols) % kHeadVector == 0 && is_aligned(0) && is_aligned(1) &&
         is_aligned(2);
}

/// Defines the device's Problem, and problem_of(words).
void write_problem(PartWriter& writer, const Composite& composite, const Block& block) {
  const AttentionSettings settings = AttentionSettings::of(composite);
  const std::vector<View>& inputs = composite.inputs;
  std::vector<std::string> fields;
  const auto add_number = [&](std::int64_t number, std::string_view type) {
    fields.push_back(fmt::format("({}){}", type, writer.word({KernelParameter::Kind::Number, number})));
  };
  const auto add_view = [&](const View* view, std::size_t strides) {
    fields.push_back(view != nullptr ? writer.pointer(*view) : "nullptr");
    for (std::size_t axis = 0; axis < strides; ++axis) {
      add_number(view != nullptr ? view->strides[axis].evaluate(block.symbols) : 0, "i64");
    }
  };
  for (const View& view : {inputs[0], inputs[1], inputs[2], composite.outputs[0]}) {
    add_view(&view, 3);
  }
  add_view(settings.bias ? &inputs[*settings.bias] : nullptr, 4);
  add_view(settings.lengths ? &inputs[*settings.lengths] : nullptr, 1);
  const Shape queries = evaluate(inputs[0].shape, block.symbols);
  const Shape keys = evaluate(inputs[1].shape, block.symbols);
  for (const std::int64_t number : {queries[1], keys[1], queries[2], queries[2] / keys[2]}) {
    add_number(number, "i32");
  }
  const auto scale = std::bit_cast<std::uint32_t>(static_cast<float>(settings.scale));
  fields.push_back(fmt::format("__uint_as_float({})", writer.word({KernelParameter::Kind::Number, scale})));
  writer.add(fmt::format("typedef {} Stored;\n", writer.stored_type(inputs[0].buffer)));
  writer.constants({{"kSize", queries[3]},
                    {"kCausal", settings.causal},
                    {"kBiased", settings.bias.has_value()},
                    {"kCounted", settings.lengths.has_value()}});
  writer.add(
#include "attention.cuh.inc"
  );
  writer.define("Problem problem_of(const u64* words)", fmt::format("return {{{}}};", join(fields)));
}

}  // namespace

std::optional<Part> attention_part(const Composite& composite, const Block& block, const Target& target) {
  if (composite.name != kAttention || composite.outputs.size() != 1) {
    return std::nullopt;
  }
  const AttentionSettings settings = AttentionSettings::of(composite);
  const DType type = block.buffers[composite.inputs[0].buffer].type;
  const Shape queries = evaluate(composite.inputs[0].shape, block.symbols);
  const std::int64_t keys = composite.inputs[1].shape[1].evaluate(block.symbols);
  const std::int64_t size = queries[3];
  const auto suits = [&](const View& view) { return holds_whole_vectors(view, size, block); };
  const bool decodes = queries[1] == 1 && keys <= kMostCachedKeys && !settings.bias &&
                       (settings.lengths || !settings.causal) && type != DType::F64 && size >= kHeadVector &&
                       size <= 32 * kHeadVector && std::has_single_bit(static_cast<std::uint64_t>(size));
  const bool is_short = target.architecture >= 80 && is_narrow_float(type) && keys <= kMostShortKeys &&
                        size % 16 == 0 && size <= 128;
  if (!(decodes || is_short) || !std::ranges::all_of(std::span(composite.inputs).first(3), suits) ||
      !suits(composite.outputs[0]) || queries[0] * queries[1] * queries[2] > 1 << 30) {
    return std::nullopt;
  }
  PartWriter writer(block);
  write_problem(writer, composite, block);
  if (decodes) {
    writer.constants({{"kThreads", kDecodeThreads}});
    Part part = writer.finish(
#include "decode_attention.cuh.inc"
        , queries[0] * queries[2], kDecodeThreads);
    part.shared = kDecodeThreads / 32 * (size + 2) * 4;
    return part;
  }
  // Longer tiles shorten a block, and shorter ones let more blocks run at once.
  const std::int64_t blocks = queries[0] * queries[2] * divide_rounding_up(queries[1], kBlockQueries);
  const std::int64_t tile_keys = size <= 64 && blocks <= target.limits.multiprocessors ? 128 : 64;
  writer.constants({{"kThreads", kShortThreads}, {"kTileKeys", tile_keys}});
  writer.add(fmt::format("#undef TAPE_TYPE\n#define TAPE_TYPE \"{}\"\n", name_of(type)));
  Part part = writer.finish(
#include "short_attention.cuh.inc"
      , blocks, kShortThreads);
  part.shared = (2 * tile_keys + kBlockQueries) * (size + 8) * bytes_of(type);
  part.residents = size <= 64 && tile_keys == 64 ? 5 : 2;
  return part;
}

}  // namespace tape::cuda
