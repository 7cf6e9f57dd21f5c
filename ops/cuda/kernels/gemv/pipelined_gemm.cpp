#include "ops/cuda/kernels/gemv/pipelined_gemm.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tape::cuda {
namespace {

constexpr std::int64_t kPipelineWarps = 8;
constexpr Bytes kLineBytes = 128;
constexpr std::int64_t kMostStages = 6;
/// Two blocks of this size fit on a multiprocessor of an H100, with the arrays that their prologues declare.
/// All take the same, so that they can share a launch.
constexpr Bytes kPipelineShared = 106 << 10;
constexpr Bytes kDeclaredByPrologues = 6 << 10;

constexpr std::array<std::string_view, kPlaneCount> kPlaneNames = {
    "Codes", "HighBits", "Scales", "ScaleFactors", "ZeroPoints", "Minimums", "MinimumFactors"};

}  // namespace

GemmPipeline::GemmPipeline(const FewRowProduct& product, std::int64_t terms, bool has_prologue,
                           const Request& request)
    : encoding_(product.encoding),
      terms_(terms),
      rows_(rows_of(product, request.block)),
      shared_(std::min(kPipelineShared, request.target.gpu.shared - kDeclaredByPrologues)),
      staged_(has_prologue ? divide_rounding_up(request.value(product.left.shape[2]), 128) * 256 : 0),
      step_(encoding_ && encoding_->bits < 8 ? 128 : 64),
      block_rows_(rows_ == 1 ? 1 : std::clamp<std::int64_t>(std::bit_ceil<std::uint64_t>(rows_), 8, 64)) {
  const std::int64_t slices = divide_rounding_up(request.value(product.right.shape[2]), kSlicePoints);
  while (shares_ < kPipelineWarps &&
         slices * shares_ < kPipelineWarps * request.target.limits.multiprocessors) {
    shares_ *= 2;
  }
  block_shares_ = shares_;
}

std::optional<GemmPipeline> GemmPipeline::choose(const FewRowProduct& product, std::int64_t terms,
                                                 bool has_prologue, const Request& request) {
  GemmPipeline pipeline(product, terms, has_prologue, request);
  // A block with fewer shares has more points, and so reads less of the rows for each weight.
  while (request.target.gpu.clusters && pipeline.block_shares_ > 1 &&
         (pipeline.input_bytes() > pipeline.weight_bytes() || pipeline.own_slices() > 1 ||
          pipeline.stages() < 2)) {
    pipeline.block_shares_ /= 2;
  }
  const auto fits = [&] {
    return pipeline.stages() >= 2 && pipeline.partial_bytes() <= pipeline.shared_ - pipeline.staged_;
  };
  while (pipeline.block_rows_ > 8 && !fits()) {
    pipeline.block_rows_ /= 2;
  }
  return std::has_single_bit<std::uint64_t>(terms) && fits() ? std::optional(pipeline) : std::nullopt;
}

std::int64_t GemmPipeline::slices() const { return std::max(terms_, kPipelineWarps / block_shares_); }
std::int64_t GemmPipeline::own_slices() const { return slices() * block_shares_ / kPipelineWarps; }

std::int64_t GemmPipeline::lines_of(Plane which) const {
  const PlaneLayout plane = encoding_->plane(which);
  if (!plane.exists()) {
    return 0;
  }
  const std::int64_t columns = plane.span * plane.items_per_word();
  const bool straddles = step_ % columns != 0 && columns % step_ != 0 && plane.words > 1;
  return divide_rounding_up(step_, columns) + (straddles ? 1 : 0);
}

Bytes GemmPipeline::weight_bytes() const {
  std::int64_t lines = encoding_ ? 0 : kSlicePoints;
  for (std::size_t plane = 0; encoding_ && plane < kPlaneCount; ++plane) {
    lines += lines_of(static_cast<Plane>(plane));
  }
  return lines * kLineBytes * slices() * block_shares_;
}

Bytes GemmPipeline::input_bytes() const { return staged_ > 0 ? 0 : block_shares_ * block_rows_ * step_ * 2; }

std::int64_t GemmPipeline::stages() const {
  return std::min((shared_ - staged_) / (weight_bytes() + input_bytes()), kMostStages);
}

Bytes GemmPipeline::partial_bytes() const {
  return slices() * block_shares_ * block_rows_ * (kSlicePoints + 4) * 4;
}

void GemmPipeline::write_planes(SubkernelWriter& writer) const {
  const WeightEncoding& encoding = *encoding_;
  const std::int64_t run = encoding.subgroup != 0 ? encoding.subgroup : encoding.group;
  writer.add(fmt::format("typedef {} Scale;\n", name_of(encoding.scale_type)));
  writer.constants({{"kBits", encoding.bits},
                    {"kFloatCodes", encoding.float_codes},
                    {"kCentre", encoding.float_codes ? 0 : 1 << (encoding.bits - 1)},
                    {"kZeroPoint", encoding.fixed_zero_point()},
                    {"kOneScale", run >= encoding.columns},
                    {"kRun", run >= encoding.columns ? 32 : std::gcd(run, step_)}});
  writer.add(device_source("packed_planes.cuh"));
  std::int64_t line = 0;
  for (std::size_t number = 0; number < kPlaneCount; ++number) {
    const auto which = static_cast<Plane>(number);
    const PlaneLayout plane = encoding.plane(which);
    writer.add(fmt::format("typedef Plane<{}, {}, {}, {}, {}, {}> {};\n", plane.exists() ? plane.bits : 32,
                           plane.span, plane.first_word, plane.words, line, lines_of(which),
                           kPlaneNames[number]));
    line += lines_of(which);
  }
}

Subkernel GemmPipeline::subkernel(SubkernelWriter& writer, std::int64_t points, std::int64_t mirror) const {
  writer.constants({{"kStep", step_},
                    {"kShares", shares_},
                    {"kBlockShares", block_shares_},
                    {"kSlices", slices()},
                    {"kBlockRows", block_rows_},
                    {"kRowTiles", divide_rounding_up(block_rows_, 8)},
                    {"kStages", stages()},
                    {"kStagedBytes", staged_},
                    {"kMirror", mirror}});
  if (encoding_) {
    write_planes(writer);
  }
  writer.add(device_source(encoding_ ? "packed_weights.cuh" : "plain_weights.cuh"));
  const std::int64_t cluster = shares_ / block_shares_;
  const std::int64_t blocks =
      divide_rounding_up(mirror > 0 ? points / 2 : points, slices() / terms_ * kSlicePoints) *
      divide_rounding_up(rows_, block_rows_) * cluster;
  Subkernel subkernel = writer.finish(device_source("pipelined_gemm.cuh"), blocks, 32 * kPipelineWarps);
  subkernel.cluster = static_cast<int>(cluster);
  subkernel.shared = shared_;
  return subkernel;
}

}  // namespace tape::cuda
