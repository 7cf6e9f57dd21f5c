// Plans depthwise convolutions, and others of narrow groups, with both of their gradients.
#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/cuda/kernels/fused_epilogue.h"
#include "ops/definitions/composites/layers/convolution.h"

namespace tape::cuda {
namespace {

constexpr int kGroupedThreads = 128;
/// With more channels in a group, cuDNN's tensor-core kernels win.
constexpr std::int64_t kMostGroupChannels = 16;
constexpr std::int64_t kMostGroupedElements = std::int64_t{1} << 30;
/// For a thread's sums and inputs.
constexpr std::int64_t kMostGroupedRegisters = 128;
constexpr Bytes kMostStagedFilters = 48 << 10;

/// The arguments of the device's WindowAxis, but for the outputs of a tile.
struct WindowAxis {
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t upsampling;
  std::int64_t dilation;
  std::int64_t padding;

  std::int64_t spacing() const { return stride == 1 && upsampling == 1 ? dilation : 1; }
  std::int64_t inputs(std::int64_t outputs) const {
    return ((outputs - 1) * stride + (taps - 1) * dilation / spacing()) / upsampling + 1;
  }
  std::int64_t tiles(std::int64_t length, std::int64_t outputs) const {
    return divide_rounding_up(length, outputs * spacing()) * spacing();
  }
  std::string declaration(std::string_view name, std::int64_t outputs) const {
    return fmt::format("typedef WindowAxis<{}, {}, {}, {}, {}, {}> {};\n", taps, stride, upsampling, dilation,
                       padding, outputs, name);
  }
};

/// What one thread computes.
struct ThreadTile {
  int lanes;
  std::int64_t rows;
  std::int64_t columns;
};

/// An input gradient is described as the convolution that computes it.
class GroupedConvolution {
 public:
  GroupedConvolution(const Composite& op, const Request& request)
      : request_(request),
        op_(op),
        settings_(ConvolutionSettings::of(op)),
        transposed_(op.name == kConvolutionInputGradient),
        roles_(ConvolutionRoles::of(op.name)),
        input_(view(transposed_ ? roles_.result : roles_.images)),
        output_(view(transposed_ ? roles_.images : roles_.result)),
        weights_(view(roles_.weights)),
        type_(request.type_of(weights_)),
        group_inputs_(value(input_.shape[3]) / settings_.groups),
        group_outputs_(value(output_.shape[3]) / settings_.groups),
        rows_(axis(0)),
        columns_(axis(1)) {}

  std::optional<Declined> obstacle() const {
    const auto is_regular = [&](const View& each) {
      const std::int64_t count = value(product_of(each.shape));
      return count > 0 && count < kMostGroupedElements && value(each.offset) % 8 == 0;
    };
    const auto is_modest = [](const WindowAxis& each) {
      return std::max(each.stride, each.upsampling) <= 4 && each.taps * each.dilation <= 256 &&
             std::abs(each.padding) <= 256;
    };
    if (settings_.groups == 1) {
      return Declined();
    }
    return first_unmet({
        {type_ != DType::F64, "the type is f64"},
        {std::max(group_inputs_, group_outputs_) <= kMostGroupChannels, "a group has more than 16 channels"},
        {std::ranges::all_of(std::array{input_, output_, weights_}, is_regular),
         "a tensor is empty, unaligned, or too large for 32-bit offsets"},
        {is_modest(rows_) && is_modest(columns_),
         "a stride is over 4, or a filter spans more than 256 pixels"},
    });
  }

  Proposal plan() const {
    const FusedEpilogue fused(request_, output_, channels(), {input_.buffer, weights_.buffer},
                              request_.epilogue, request_.result_is_read_later);
    const std::vector<ThreadTile> tiles = tiles_that_fit(std::min(fused.most_lanes(), most_lanes()));
    if (tiles.empty()) {
      return decline("the filter does not fit in registers and shared memory");
    }
    const ThreadTile tile =
        std::ranges::min(tiles, {}, [&](const ThreadTile& each) { return estimated_time(each); });
    const std::int64_t vectors = block_vectors(tile.lanes);
    SubkernelWriter writer(request_.block);
    write_common(writer, tile.columns);
    writer.add(rows_.declaration("Rows", tile.rows));
    writer.constants({{"kTransposed", transposed_},
                      {"kVectors", vectors},
                      {"kChunk", chunk()},
                      {"kUnrolledRows", unrolls(tile) ? rows_.inputs(tile.rows) : 1}});
    writer.define("const Stored* weights(const u64* args)",
                  fmt::format("return {};", writer.pointer(weights_)));
    fused.write(writer, tile.lanes, tile.columns, 128);
    const std::int64_t slices = divide_rounding_up(channels() / tile.lanes, vectors);
    Subkernel subkernel = writer.finish(
        device_source("grouped_convolution.cuh"),
        slices * divide_rounding_up(tile_count(tile, value(input_.shape[0])), kGroupedThreads / vectors),
        kGroupedThreads);
    subkernel.shared = staged_bytes(tile.lanes);
    subkernel.residents = 3;
    subkernel.early_reads = {weights_.buffer};
    return fused.plan(std::move(subkernel));
  }

  Proposal plan_weight_gradient() const {
    constexpr std::int64_t kStrip = 4;
    const std::int64_t inputs = std::gcd(group_inputs_, 4);
    const auto registers = [&](int lanes) {
      return (columns_.taps * inputs + kStrip) * lanes +
             columns_.inputs(kStrip) * (is_depthwise() ? lanes : inputs);
    };
    int lanes = most_lanes();
    while (lanes > 1 && registers(lanes) > kMostGroupedRegisters) {
      lanes /= 2;
    }
    if (registers(lanes) > kMostGroupedRegisters) {
      return decline("a row of the filter does not fit in registers");
    }
    const std::int64_t vectors = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(channels() / lanes), 8);
    const std::int64_t split_warps =
        rows_.taps * (group_inputs_ / inputs) * divide_rounding_up(channels() / lanes, vectors);
    const std::int64_t strips =
        value(output_.shape[0] * output_.shape[1]) * columns_.tiles(value(output_.shape[2]), kStrip);
    // A thread takes at least a few strips, since joining its sums costs as much as one.
    const std::int64_t splits = std::max<std::int64_t>(
        std::min(std::int64_t{32} * request_.target.limits.multiprocessors / split_warps,
                 strips * vectors / 128),
        1);
    const std::int64_t count = value(product_of(weights_.shape));
    const auto write_splits = [&](SubkernelWriter& writer) {
      writer.define("f32* partials(const u64* args)", fmt::format("return (f32*){};", writer.workspace()));
      writer.define("i32 splits(const u64* args)", fmt::format("return {};", writer.argument("i32", splits)));
    };
    SubkernelWriter first(request_.block);
    write_common(first, kStrip);
    write_splits(first);
    first.constants({{"kLanes", lanes},
                     {"kVectors", vectors},
                     {"kChunk", inputs},
                     {"kFilterRows", rows_.taps},
                     {"kRowStride", rows_.stride},
                     {"kRowDilation", rows_.dilation},
                     {"kRowPadding", rows_.padding}});
    first.define("const Stored* gradient(const u64* args)",
                 fmt::format("return {};", first.pointer(output_)));
    SubkernelWriter second(request_.block);
    second.constants({{"kThreads", kGroupedThreads}, {"kCount", count}});
    write_splits(second);
    second.define("auto result(const u64* args)", fmt::format("return {};", second.pointer(weights_)));
    return Plan(
        {.work = std::vector{first.finish(device_source("grouped_weight_gradient.cuh"),
                                          divide_rounding_up(32 * splits * split_warps, kGroupedThreads),
                                          kGroupedThreads),
                             second.finish(device_source("add_splits.cuh"),
                                           divide_rounding_up(8 * count, kGroupedThreads), kGroupedThreads)},
         .accesses = request_.command().accesses,
         .workspace = splits * count * 4});
  }

 private:
  std::int64_t value(const Size& size) const { return request_.value(size); }
  const View& view(std::size_t role) const { return role < 2 ? op_.inputs[role] : op_.outputs[0]; }
  std::int64_t channels() const { return settings_.groups * group_outputs_; }
  bool is_depthwise() const { return group_inputs_ == 1 && group_outputs_ == 1; }
  std::int64_t chunk() const { return std::gcd(group_inputs_, 4); }
  int most_lanes() const {
    return static_cast<int>(std::gcd(is_depthwise() ? channels() : group_outputs_, 16 / bytes_of(type_)));
  }

  WindowAxis axis(std::size_t number) const {
    const std::int64_t taps = value(weights_.shape[1 + number]);
    const auto [stride, dilation, padding] =
        std::tie(settings_.strides[number], settings_.dilations[number], settings_.paddings[number]);
    return transposed_ ? WindowAxis{taps, 1, stride, dilation, dilation * (taps - 1) - padding}
                       : WindowAxis{taps, stride, 1, dilation, padding};
  }

  /// The vectors of channels in a block: enough for whole cache lines, and a divisor of all if there is one.
  std::int64_t block_vectors(int lanes) const {
    const std::int64_t all = channels() / lanes;
    for (const std::int64_t vectors : {lanes * bytes_of(type_) < 16 ? 16 : 8, 8, 6, 10, 12, 9, 5, 7, 15}) {
      if (all % vectors == 0) {
        return vectors;
      }
    }
    return std::min<std::int64_t>(all, 8);
  }

  Bytes staged_bytes(int lanes) const {
    return rows_.taps * columns_.taps * group_inputs_ * (block_vectors(lanes) * lanes + 8) * 4;
  }

  std::int64_t registers(const ThreadTile& tile) const {
    return tile.rows * tile.columns * tile.lanes +
           columns_.inputs(tile.columns) * (is_depthwise() ? tile.lanes : chunk());
  }

  /// Unrolling lets all of a small tile's loads be in flight together.
  bool unrolls(const ThreadTile& tile) const {
    return rows_.taps * columns_.taps * chunk() * tile.rows * tile.columns * tile.lanes <= 1024;
  }

  std::vector<ThreadTile> tiles_that_fit(int most) const {
    std::vector<ThreadTile> tiles;
    for (int lanes = most; lanes > 0; lanes /= 2) {
      for (const std::int64_t rows : {1, 2, 3, 4}) {
        for (const std::int64_t columns : {1, 2, 3, 4, 7, 8}) {
          const ThreadTile tile{lanes, rows, columns};
          const bool in_phase = rows % rows_.upsampling == 0 && columns % columns_.upsampling == 0;
          if (in_phase && rows <= std::max<std::int64_t>(rows_.upsampling, 2) &&
              registers(tile) <= kMostGroupedRegisters && staged_bytes(lanes) <= kMostStagedFilters) {
            tiles.push_back(tile);
          }
        }
      }
    }
    return tiles;
  }

  std::int64_t tile_count(const ThreadTile& tile, std::int64_t batch) const {
    return batch * rows_.tiles(value(output_.shape[1]), tile.rows) *
           columns_.tiles(value(output_.shape[2]), tile.columns);
  }

  /// In cycles: those that the multiprocessors need to issue all instructions, and one thread's own latency.
  double estimated_time(const ThreadTile& tile) const {
    const std::int64_t steps = rows_.inputs(tile.rows) * (group_inputs_ / chunk());
    const std::int64_t loading =
        steps * columns_.inputs(tile.columns) * (6 + (is_depthwise() ? tile.lanes : chunk()));
    const std::int64_t taps = rows_.taps * columns_.taps * group_inputs_;
    const std::int64_t multiplying =
        tile.rows * taps * (tile.columns + 2) * tile.lanes / (rows_.upsampling * columns_.upsampling);
    const std::int64_t staging = 12 * taps * tile.lanes * block_vectors(tile.lanes) / kGroupedThreads;
    const auto instructions = static_cast<double>(loading + multiplying + staging +
                                                  tile.rows * tile.columns * (20 + 6 * tile.lanes) + 100);
    const auto batch =
        static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value(input_.shape[0]))));
    const std::int64_t threads = tile_count(tile, batch) * (channels() / tile.lanes);
    const double issuing =
        static_cast<double>(threads) * instructions / (128.0 * request_.target.limits.multiprocessors);
    return issuing * (1 + static_cast<double>(registers(tile)) / 256) + 2 * instructions +
           (unrolls(tile) ? 0 : 400 * static_cast<double>(steps));
  }

  void write_common(SubkernelWriter& writer, std::int64_t tile_columns) const {
    writer.add(fmt::format("typedef {} Stored;\n", name_of(type_)));
    writer.constants({{"kThreads", kGroupedThreads},
                      {"kGroups", settings_.groups},
                      {"kGroupInputs", group_inputs_},
                      {"kGroupOutputs", group_outputs_}});
    writer.add(device_source("window_axis.cuh"));
    writer.add(columns_.declaration("Columns", tile_columns));
    writer.define("const Stored* images(const u64* args)", fmt::format("return {};", writer.pointer(input_)));
    for (const auto& [name, size] :
         std::initializer_list<std::pair<std::string_view, Size>>{{"batch", input_.shape[0]},
                                                                  {"input_height", input_.shape[1]},
                                                                  {"input_width", input_.shape[2]},
                                                                  {"output_height", output_.shape[1]},
                                                                  {"output_width", output_.shape[2]}}) {
      writer.define(fmt::format("i32 {}(const u64* args)", name),
                    fmt::format("return {};", writer.number(size)));
    }
  }

  const Request& request_;
  const Composite& op_;
  ConvolutionSettings settings_;
  bool transposed_;
  ConvolutionRoles roles_;
  const View& input_;
  const View& output_;
  const View& weights_;
  DType type_;
  std::int64_t group_inputs_;
  std::int64_t group_outputs_;
  WindowAxis rows_;
  WindowAxis columns_;
};

}  // namespace

Proposal propose_grouped_convolution(const Request& request) {
  const auto* op = request.as<Composite>();
  if (op == nullptr || (op->name != kConvolution && op->name != kConvolutionInputGradient)) {
    return Declined();
  }
  const GroupedConvolution convolution(*op, request);
  const std::optional<Declined> obstacle = convolution.obstacle();
  return obstacle ? *obstacle : convolution.plan();
}

Proposal propose_grouped_weight_gradient(const Request& request) {
  const Composite* op = request.composite(kConvolutionWeightGradient);
  if (op == nullptr) {
    return Declined();
  }
  const GroupedConvolution convolution(*op, request);
  const std::optional<Declined> obstacle = convolution.obstacle();
  return obstacle ? *obstacle : convolution.plan_weight_gradient();
}

}  // namespace tape::cuda
