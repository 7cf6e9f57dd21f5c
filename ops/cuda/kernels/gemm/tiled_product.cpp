#include "ops/cuda/kernels/gemm/tiled_product.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/codegen/dependencies.h"
#include "ops/cuda/kernels/gemm/tiling.h"
#include "ops/definitions/composites/convolution.h"

namespace tape::cuda {
namespace {

/// Offsets are 32-bit, with room for a tile's overhang.
constexpr std::int64_t kMostTiledElements = (std::int64_t{1} << 31) - (std::int64_t{1} << 24);
/// Past so many multiplications the library's larger tiles win.
constexpr double kMostNarrowWork = 2e9;
constexpr double kMostSingleWork = 4e7;
/// Of the epilogue's operands, in one thread's registers. A large product holds two sets.
constexpr Bytes kMostFetched = 256;

/// The size with each symbol at the power of two above it. Tiles are chosen for that, so that there are few
/// variants.
std::int64_t size_class_of(const Size& size, SymbolValues symbols) {
  for (std::int64_t& symbol : symbols) {
    symbol = symbol > 1 && symbol < 1 << 30
                 ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(symbol)))
                 : symbol;
  }
  return std::max<std::int64_t>(size.evaluate(symbols), 1);
}

std::string multiply_source(DType type, int columns, bool sideways) {
  std::vector<int> sums(columns / 2);
  std::iota(sums.begin(), sums.end(), 0);
  return fmt::format(
      R"(asm volatile("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, %{3}, %{4}, 1, 1, 1, 0, {6:d};")"
      R"( : {5} : "l"(left), "l"(right));)",
      columns, name_of(type), join(sums, ", ", [](int sum) { return fmt::format("%{}", sum); }), sums.size(),
      sums.size() + 1, join(sums, ", ", [](int sum) { return fmt::format("\"+f\"(sums[{}])", sum); }),
      sideways);
}

/// Writes the device's Fetched and fetch(), and gives the call of the epilogue.
class EpilogueWriter {
 public:
  EpilogueWriter(PartWriter& writer, const Block& block, const View& product, std::int64_t columns,
                 Bytes room)
      : writer_(writer), block_(block), product_(product), columns_(columns), room_(room) {}

  std::string write(const Kernel* kernel, KernelSchedule schedule, std::int64_t visits) {
    std::string call;
    if (kernel != nullptr) {
      std::vector<std::string> stand_ins;
      for (std::size_t index = 0; index < kernel->operands.size(); ++index) {
        if (kernel->operands[index].buffer == product_.buffer) {
          schedule.vector_access[index] = schedule.vector > 1;
          stand_ins.emplace_back("product");
        } else {
          const bool moves_whole = schedule.vector == 1 || schedule.vector_access[index];
          stand_ins.push_back(moves_whole ? stand_in(*kernel, index, schedule.vector, visits) : "");
        }
      }
      call = writer_.call(*kernel, schedule, "(u32)flat / kLanes, 0", stand_ins);
    }
    writer_.add(fmt::format("struct Fetched {{{} }};\n", fields_));
    writer_.define("void fetch(const u64* words, Fetched& fetched, int visit, i32 flat, i32 column)",
                   fetches_);
    return call;
  }

 private:
  /// Whether it has one element for each column of the product.
  bool is_row(const Kernel& kernel, const View& operand) const {
    Sizes shape(kernel.outer.size(), 1);
    std::int64_t count = 1;
    for (std::size_t axis = shape.size(); count < columns_ && axis-- > 0;) {
      shape[axis] = kernel.outer[axis];
      count *= shape[axis].evaluate(block_.symbols);
    }
    return count == columns_ && is_flat(operand, shape, block_.symbols);
  }

  std::string stand_in(const Kernel& kernel, std::size_t index, int lanes, std::int64_t visits) {
    const View& operand = kernel.operands[index];
    const DType type = block_.buffers[operand.buffer].type;
    const std::string_view stored = writer_.stored_type(operand.buffer);
    const bool flat = is_flat(operand, kernel.outer, block_.symbols);
    const Bytes bytes = bytes_of(type) * lanes * (flat ? visits : 1);
    if (!use_of(kernel, index).stored && is_float(type) && (flat || is_row(kernel, operand)) &&
        bytes <= room_) {
      room_ -= bytes;
      fields_ += fmt::format(" Held<{}, kLanes> operand{}[{}];", stored, index, flat ? visits : 1);
      fetches_ += fmt::format("{}fetched.operand{}[visit].read({} + {});\n  ", flat ? "" : "if (visit == 0) ",
                              index, writer_.pointer(operand), flat ? "flat" : "column");
      return fmt::format("fetched.operand{}[{}]", index, flat ? "visit" : "0");
    }
    return flat ? fmt::format("At<{}>{{{} + flat}}", stored, writer_.pointer(operand)) : "";
  }

  PartWriter& writer_;
  const Block& block_;
  const View& product_;
  std::int64_t columns_;
  Bytes room_;
  std::string fields_;
  std::string fetches_;
};

}  // namespace

/// `run` counts the elements that are consecutive along the depth.
TiledProduct::Operand TiledProduct::operand(const View& view, Size lines, Size line_stride, Size depth_stride,
                                            const Size& run) const {
  const Bytes width = bytes_of(type());
  const std::int64_t together =
      depth_stride == 1 ? std::gcd(std::gcd(value(run), value(line_stride)), value(view.offset)) : 1;
  const Bytes piece = std::gcd(together * width, Bytes{16});
  const bool in_reach =
      value(product_of(block_->buffers[view.buffer].shape)) < kMostTiledElements &&
      std::max(std::abs(value(line_stride)), std::abs(value(depth_stride))) < kMostTiledElements;
  return {view, std::move(lines), std::move(line_stride), std::move(depth_stride),
          piece >= 4 && in_reach ? piece : 0};
}

bool TiledProduct::is_possible() const {
  const std::int64_t count = value(product_of(product_.shape));
  const bool has_instructions = is_narrow_float(type())
                                    ? target_->architecture == 90
                                    : type() == DType::F32 && target_->tf32 && target_->architecture >= 80 &&
                                          value(depth_) <= kMostDirectDepth;
  return has_instructions && left_.piece > 0 && right_.piece > 0 && count > 0 && count < kMostTiledElements &&
         value(depth_) > 0 && value(depth_) < kMostTiledElements &&
         is_flat(product_, product_.shape, block_->symbols) && value(product_.offset) % 8 == 0 &&
         block_->buffers[product_.buffer].storage != BufferClass::State;
}

TiledProduct TiledProduct::whatever_its_size(const Matmul& matmul, const Block& block, const Target& target) {
  const auto& [left, right] = std::tie(matmul.left, matmul.right);
  TiledProduct tiled(block, target, matmul.product, left.shape[2]);
  tiled.left_ = tiled.operand(left, left.shape[1], left.strides[1], left.strides[2], left.shape[2]);
  tiled.right_ = tiled.operand(right, right.shape[2], right.strides[2], right.strides[1], left.shape[2]);
  if (is_narrow_float(tiled.type()) && right.strides[1] != 1 && right.strides[2] == 1) {
    tiled.right_.sideways = true;
    tiled.right_.piece =
        tiled.operand(right, right.shape[1], right.strides[1], 1, right.shape[2]).piece == 16 ? 16 : 0;
  }
  return tiled;
}

std::optional<TiledProduct> TiledProduct::of(const Matmul& matmul, const Block& block, const Target& target) {
  const TiledProduct tiled = whatever_its_size(matmul, block, target);
  const double work = static_cast<double>(tiled.value(product_of(matmul.product.shape))) *
                      static_cast<double>(tiled.value(tiled.depth_));
  const double most = tiled.type() == DType::F32 ? kMostSingleWork : kMostNarrowWork;
  const bool suits = tiled.is_possible() && tiled.value(matmul.left.shape[0]) == 1 && work <= most;
  return suits ? std::optional(tiled) : std::nullopt;
}

std::optional<TiledProduct> TiledProduct::of(const Composite& composite, const Block& block,
                                             const Target& target) {
  if (composite.name != kConvolution || !is_narrow_float(block.buffers[composite.outputs[0].buffer].type)) {
    return std::nullopt;
  }
  const ConvolutionSettings settings = ConvolutionSettings::of(composite);
  const auto& [images, weights, result] =
      std::tie(composite.inputs[0], composite.inputs[1], composite.outputs[0]);
  const Size& channels = images.shape[3];
  TiledProduct tiled(block, target, result, weights.shape[1] * weights.shape[2] * channels);
  tiled.left_ =
      tiled.operand(images, result.shape[0] * result.shape[1] * result.shape[2], channels, 1, channels);
  tiled.right_ = tiled.operand(weights, weights.shape[0], tiled.depth_, 1, tiled.depth_);
  const bool is_matrix = weights.shape[1] * weights.shape[2] == 1 &&
                         settings.strides == std::array<std::int64_t, 2>{1, 1} &&
                         settings.paddings == std::array<std::int64_t, 2>{0, 0};
  if (!is_matrix) {
    tiled.window_ = {images.shape[1], images.shape[2],  result.shape[1],
                     result.shape[2], weights.shape[1], weights.shape[2]};
    for (const auto& pair : {settings.strides, settings.paddings, settings.dilations}) {
      tiled.window_.insert(tiled.window_.end(), pair.begin(), pair.end());
    }
    tiled.window_.push_back(channels);
  }
  const bool suits =
      settings.groups == 1 && is_flat(images, images.shape, block.symbols) &&
      is_flat(weights, weights.shape, block.symbols) && tiled.is_possible() &&
      std::ranges::all_of(tiled.window_, [&](const Size& size) { return tiled.value(size) < 1 << 15; });
  return suits ? std::optional(tiled) : std::nullopt;
}

bool TiledProduct::can_take(const Kernel& epilogue) const {
  const Accesses own = accesses_of(epilogue);
  const auto reads_in_step = [&](const View& operand) {
    return operand.buffer != product_.buffer ||
           (is_flat(operand, epilogue.outer, block_->symbols) && operand.offset == product_.offset);
  };
  if (!epilogue.inner.empty() || value(product_of(epilogue.outer)) != value(product_of(product_.shape))) {
    return false;
  }
  const KernelSchedule schedule = schedule_kernel(epilogue, *block_, target_->limits);
  return std::ranges::all_of(epilogue.operands, reads_in_step) &&
         value(right_.lines) % schedule.vector == 0 && !schedule.wide_index &&
         (!large_ || schedule.vector == 8) &&
         !conflict({{left_.view.buffer, right_.view.buffer, product_.buffer}, {}}, own);
}

Accesses TiledProduct::accesses(const Kernel* epilogue, bool stores_product) const {
  Accesses all = epilogue != nullptr ? accesses_of(*epilogue) : Accesses();
  std::erase(all.reads, product_.buffer);
  add_to(all, {{left_.view.buffer, right_.view.buffer}, {}});
  if (stores_product) {
    add_to(all, {{}, {product_.buffer}});
  }
  return all;
}

void TiledProduct::write_operand(PartWriter& writer, const Operand& operand, bool left) const {
  const std::string pieces = fmt::format("{}, {}", left ? "kRows" : "kColumns", operand.piece);
  const std::string start =
      fmt::format("{}, {}(words), depth(words)", writer.pointer(operand.view), left ? "rows" : "columns");
  std::string body;
  if (left && !window_.empty()) {
    const std::string window = join(window_, ", ", [&](const Size& size) { return writer.number(size); });
    body = fmt::format("return Patches<{}>({}, Window{{{}}}, first);", pieces, start, window);
  } else {
    const std::string line_stride = writer.number(operand.line_stride);
    body = fmt::format("return {}<{}>{{{}, {}, {}, first}};", operand.sideways ? "Sideways" : "Matrix",
                       pieces, start, line_stride, writer.number(operand.depth_stride));
  }
  writer.define(fmt::format("auto {}_of(const u64* words, i32 first)", left ? "left" : "right"), body);
}

KernelSchedule TiledProduct::vector_schedule(const Kernel* epilogue) const {
  KernelSchedule schedule;
  schedule.vector = static_cast<int>(std::gcd(value(right_.lines), 8));
  if (epilogue != nullptr) {
    schedule = schedule_kernel(*epilogue, *block_, target_->limits);
    schedule.group_rows = 1;
  }
  return schedule;
}

void TiledProduct::write_multiply(PartWriter& writer, int columns) const {
  writer.define("void multiply(f32 (&sums)[kColumns / 2], u64 left, u64 right)",
                multiply_source(type(), columns, right_.sideways));
}

void TiledProduct::write_ending(PartWriter& writer, const Kernel* epilogue, const KernelSchedule& schedule,
                                std::int64_t visits, bool stores_product) const {
  writer.constants({{"kLanes", schedule.vector}, {"kVisits", visits}});
  writer.define("i32 rows(const u64* words)", fmt::format("return {};", writer.number(left_.lines)));
  writer.define("i32 columns(const u64* words)", fmt::format("return {};", writer.number(right_.lines)));
  writer.define("i32 depth(const u64* words)", fmt::format("return {};", writer.number(depth_)));
  std::string finish =
      EpilogueWriter(writer, *block_, product_, value(right_.lines), kMostFetched / (large_ ? 2 : 1))
          .write(epilogue, schedule, visits);
  finish += stores_product ? fmt::format("\n  product.write({} + flat);", writer.pointer(product_)) : "";
  writer.define(
      "void finish(const u64* words, const Fetched& fetched, int visit, i32 flat, const Held<Stored, "
      "kLanes>& product)",
      finish);
}

void TiledProduct::write_common(PartWriter& writer, const Kernel* epilogue, const KernelSchedule& schedule,
                                std::int64_t visits, bool stores_product) const {
  write_ending(writer, epilogue, schedule, visits, stores_product);
  writer.add(
#include "tile_loads.cuh.inc"
  );
  write_operand(writer, left_, true);
  write_operand(writer, right_, false);
  writer.add(
#include "tile_ending.cuh.inc"
  );
}

Part TiledProduct::direct_part(const Kernel* epilogue, bool stores_product) const {
  const TiledShape shape{value(left_.lines), value(right_.lines), value(depth_), depth_.is_constant(), 1};
  const DirectTiling tiling = choose_direct_tiling(shape, *target_);
  PartWriter writer(*block_);
  writer.add("typedef f32 Stored;\ntypedef f32 Partial;\n");
  writer.constants({{"kThreads", DirectTiling::kThreads},
                    {"kRows", tiling.rows},
                    {"kOwnRows", tiling.rows},
                    {"kColumns", tiling.columns},
                    {"kShares", tiling.shares},
                    {"kSteps", tiling.steps}});
  write_common(writer, epilogue, epilogue != nullptr ? one_point_each(*epilogue) : KernelSchedule(),
               divide_rounding_up(tiling.rows * tiling.columns, DirectTiling::kThreads), stores_product);
  Part part = writer.finish(
#include "direct_product.cuh.inc"
      , tiling.blocks(shape), DirectTiling::kThreads);
  part.shared = Bytes{4} * tiling.shares * tiling.rows * (tiling.columns + 8);
  part.early_reads = {right_.view.buffer};
  return part;
}

Part TiledProduct::part(const Kernel* epilogue, bool stores_product) const {
  if (type() == DType::F32) {
    return direct_part(epilogue, stores_product);
  }
  if (large_) {
    return large_part(epilogue, stores_product);
  }
  const KernelSchedule schedule = vector_schedule(epilogue);
  const TiledShape shape{value(left_.lines),   value(right_.lines), value(depth_),
                         depth_.is_constant(), schedule.vector,     right_.sideways};
  TiledShape typical = shape;
  typical.rows = std::max(shape.rows, size_class_of(left_.lines, block_->symbols));
  const Tiling tiling = choose_tiling(typical, *target_);
  PartWriter writer(*block_);
  writer.add(fmt::format("typedef {} Stored;\ntypedef {} Partial;\n", name_of(type()),
                         tiling.splits > 1 ? "f32" : "Stored"));
  writer.constants({{"kThreads", tiling.threads()},
                    {"kRows", tiling.rows},
                    {"kOwnRows", tiling.rows / tiling.splits},
                    {"kColumns", tiling.columns},
                    {"kShares", tiling.splits},
                    {"kSlots", tiling.slots},
                    {"kAhead", tiling.ahead},
                    {"kSideways", shape.sideways}});
  write_common(writer, epilogue, schedule, tiling.visits(schedule.vector), stores_product);
  write_multiply(writer, tiling.columns);
  Part part = writer.finish(
#include "tiled_product.cuh.inc"
      , tiling.blocks(shape), tiling.threads());
  part.shared = tiling.shared(shape);
  part.cluster = tiling.splits;
  part.residents = 2;
  part.early_reads = {right_.view.buffer};
  return part;
}

}  // namespace tape::cuda
