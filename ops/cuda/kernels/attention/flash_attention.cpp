// Plans FlashAttention, forward and backward.
#include "ops/cuda/kernels/attention/attention_problem.h"

namespace tape::cuda {
namespace {

constexpr Bytes kStatisticsBytes = 16;
constexpr std::int64_t kFlashRows = 64;
constexpr int kFlashThreads = 128;
/// On an H200, cuDNN is a fifth faster past this many keys. But it takes a second to compile for each
/// process, which lengths that vary would not win back until they are longer still.
constexpr std::int64_t kMostShortKeys = 512;
constexpr std::int64_t kMostVaryingKeys = 2048;

/// One launch. A block owns 64 positions, and walks the others in tiles.
struct FlashPass {
  std::string_view file;
  std::int64_t heads;
  std::int64_t positions;
  std::int64_t others;
  /// The tensors of which it holds its own rows.
  std::int64_t own_tensors;
  std::int64_t tile = 64;
  /// Blocks that a multiprocessor's registers should hold.
  int residents = 2;
};

class FlashPlanner {
 public:
  FlashPlanner(const Composite& op, const Request& request)
      : problem_(op, request),
        target_(request.target),
        // wgmma pads a head to a multiple of 64 features.
        wgmma_(target_.gpu.wgmma && is_narrow_float(problem_.type) && problem_.size > 32),
        head_bytes_((wgmma_ ? divide_rounding_up(problem_.size, 64) * 64 : problem_.padded_size()) *
                    bytes_of(problem_.type)) {}

  /// The gradient is then faster than cuDNN's repeatable one, on an H200.
  bool has_one_wgmma_panel() const { return wgmma_ && head_bytes_ == 128; }

  Proposal forward() const {
    if (std::optional<Declined> obstacle = problem_.tile_obstacle(256)) {
      return *obstacle;
    }
    FlashPass pass{"flash_attention.cuh", problem_.heads, problem_.queries, problem_.keys, 1};
    const bool light = head_bytes_ <= 128 && is_narrow_float(problem_.type);
    // Longer tiles shorten a block, and shorter ones let more blocks run at once.
    pass.tile = light && !wgmma_ && blocks(pass) <= target_.limits.multiprocessors ? 128
                : head_bytes_ <= 256                                               ? 64
                                                                                   : 32;
    pass.residents = light && pass.tile == 64 ? 4 : 2;
    return plan({pass}, 0);
  }

  Proposal gradient() const {
    if (std::optional<Declined> obstacle = problem_.tile_obstacle(128)) {
      return *obstacle;
    }
    // A thread keeps two tiles of scores beside its sums, which are twice as many for the keys.
    FlashPass queries{"flash_query_gradient.cuh", problem_.heads, problem_.queries, problem_.keys, 2};
    FlashPass keys{"flash_key_gradient.cuh", problem_.key_heads, problem_.keys, problem_.queries, 2};
    queries.tile = head_bytes_ <= 128 || wgmma_ ? 64 : head_bytes_ <= 256 ? 32 : 16;
    keys.tile = head_bytes_ <= 128 && wgmma_ ? 64 : head_bytes_ <= 256 ? 32 : 16;
    queries.residents = keys.residents = head_bytes_ <= 128 ? 3 : 2;
    return plan({queries, keys}, problem_.batch * problem_.heads * problem_.queries * kStatisticsBytes);
  }

 private:
  std::int64_t blocks(const FlashPass& pass) const {
    return problem_.batch * pass.heads * divide_rounding_up(pass.positions, kFlashRows);
  }

  Bytes shared(const FlashPass& pass) const {
    const bool is_gradient = pass.own_tensors > 1;
    const std::int64_t stages = is_gradient || pass.others > pass.tile ? 2 : 1;
    const Bytes tiles = (pass.own_tensors * kFlashRows + 2 * stages * pass.tile) *
                        (wgmma_ ? head_bytes_ : problem_.row_bytes());
    return tiles + (is_gradient ? 2 * pass.tile * kStatisticsBytes : 0) + (wgmma_ ? 1024 : 0);
  }

  Proposal plan(std::vector<FlashPass> passes, Bytes workspace) const {
    std::vector<Subkernel> subkernels;
    for (FlashPass& pass : passes) {
      while (!wgmma_ && pass.tile > 16 && shared(pass) > target_.gpu.shared) {
        pass.tile /= 2;
      }
      if (shared(pass) > target_.gpu.shared) {
        return decline("its tiles need {} bytes of shared memory", shared(pass));
      }
      subkernels.push_back(subkernel(pass));
    }
    return Plan({.work = std::move(subkernels),
                 .accesses = problem_.request.command().accesses,
                 .workspace = workspace});
  }

  Subkernel subkernel(const FlashPass& pass) const {
    const Composite& op = problem_.composite;
    SubkernelWriter writer(problem_.request.block);
    problem_.write_tiles(writer, wgmma_);
    writer.constants({{"kThreads", kFlashThreads}, {"kRows", kFlashRows}, {"kTile", pass.tile}});
    if (op.name == kAttentionGradient) {
      writer.add(device_source("attention_gradients.cuh"));
      const std::string operands =
          join(std::array{op.inputs.back(), op.outputs[0], op.outputs[1], op.outputs[2]}, ", ",
               [&](const View& view) { return problem_.operand(writer, view); });
      writer.define("Gradients gradients_of(const u64* args)",
                    fmt::format("return {{{}, (Statistics*){}}};", operands, writer.workspace()));
    }
    Subkernel subkernel = writer.finish(device_source(pass.file), blocks(pass), kFlashThreads);
    subkernel.shared = shared(pass);
    subkernel.residents = pass.residents;
    return subkernel;
  }

  AttentionProblem problem_;
  const Target& target_;
  bool wgmma_;
  /// Of a padded head.
  Bytes head_bytes_;
};

}  // namespace

Proposal propose_short_attention(const Request& request) {
  const Composite* attention = request.composite(kAttention);
  if (attention == nullptr) {
    return Declined();
  }
  const Size& keys = attention->inputs[1].shape[1];
  const std::int64_t most =
      keys.is_constant() || attention->outputs.size() > 1 ? kMostShortKeys : kMostVaryingKeys;
  return request.value(keys) <= most ? FlashPlanner(*attention, request).forward()
                                     : decline("there are more than {} keys", most);
}

Proposal propose_flash_attention(const Request& request) {
  const Composite* attention = request.composite(kAttention);
  return attention != nullptr ? FlashPlanner(*attention, request).forward() : Declined();
}

Proposal propose_wgmma_attention_gradient(const Request& request) {
  const Composite* gradient = request.composite(kAttentionGradient);
  if (gradient == nullptr) {
    return Declined();
  }
  const FlashPlanner planner(*gradient, request);
  return planner.has_one_wgmma_panel() ? planner.gradient()
                                       : decline("it needs Hopper, f16 or bf16, and heads of 40 to 64");
}

Proposal propose_flash_attention_gradient(const Request& request) {
  const Composite* gradient = request.composite(kAttentionGradient);
  return gradient != nullptr ? FlashPlanner(*gradient, request).gradient() : Declined();
}

}  // namespace tape::cuda
