// Plans recurrent.cuh.
#include "ops/definitions/composites/layers/recurrent.h"

#include <algorithm>

#include "ops/codegen/dependencies.h"
#include "ops/cuda/kernels/passes.h"

namespace tape::cuda {
namespace {

/// On an H200, twice as many threads with half the weights each took a quarter longer.
constexpr std::int64_t kUsualThreads = 256;

/// How a cluster's threads share the weight.
struct WeightSpread {
  std::int64_t blocks;
  std::int64_t units;
  std::int64_t lanes;
  std::int64_t quads;
  std::int64_t threads;

  static WeightSpread of(std::int64_t size, std::int64_t blocks) {
    const std::int64_t units = divide_rounding_up(size, blocks);
    // A lane takes at least eight weights of each gate, or the sums across lanes would outweigh the products.
    std::int64_t lanes = std::clamp<std::int64_t>(power_of_two_above(size) / 8, 1, 32);
    while (lanes > 1 && units * lanes > kUsualThreads) {
      lanes /= 2;
    }
    return {blocks, units, lanes, divide_rounding_up(size, 4 * lanes),
            divide_rounding_up(units * lanes, 32) * 32};
  }

  /// How many sequences a cluster can take at once: each needs a lane, and a register for each gate.
  std::int64_t most_sequences(std::int64_t gates) const {
    constexpr std::int64_t kOtherRegisters = 56;
    // Each quarter of a multiprocessor has 16,384 registers for its own warps.
    const std::int64_t available =
        std::min<std::int64_t>(255, 16384 / (divide_rounding_up(threads, 128) * 32));
    return std::min({(available - kOtherRegisters) / gates - 4 * quads, lanes, std::int64_t{8}});
  }
};

/// The smallest cluster in which a step's products take about as long as its barrier, or else the largest.
std::optional<WeightSpread> spread_for(std::int64_t size, std::int64_t gates, const Gpu& gpu) {
  constexpr std::int64_t kFewWeights = 16384;
  std::optional<WeightSpread> best;
  for (std::int64_t blocks = 1; blocks <= (gpu.clusters ? 8 : 1); blocks *= 2) {
    const WeightSpread spread = WeightSpread::of(size, blocks);
    if (spread.most_sequences(gates) > 0 && (!best || gates * best->units * size > kFewWeights)) {
      best = spread;
    }
  }
  return best;
}

/// The command before or after, if it is a layer's other direction, which can share this one's launch.
const Command* twin_of(const Composite& composite, const Block& block) {
  const auto is_own = [&](const Command& command) {
    return std::get<Composite>(command.operation).outputs[0] == composite.outputs[0];
  };
  const auto is_alike = [&](const Command& command) {
    const auto* other = std::get_if<Composite>(&command.operation);
    return other != nullptr && other->name == composite.name;
  };
  const auto pair =
      std::ranges::adjacent_find(block.commands, [&](const Command& first, const Command& second) {
        return is_alike(first) && is_alike(second) && (is_own(first) || is_own(second)) &&
               !conflict(first.accesses, second.accesses);
      });
  return pair == block.commands.end() ? nullptr : &pair[is_own(*pair) ? 1 : 0];
}

Subkernel recurrent_subkernel(const Request& request, const Composite& composite, const WeightSpread& spread,
                              std::int64_t sequences) {
  const RecurrentSettings settings = RecurrentSettings::of(composite);
  const bool backward = composite.name == kRecurrentGradient;
  const std::vector<View>& inputs = composite.inputs;
  const std::size_t lengths = lengths_input_of(composite.name);
  SubkernelWriter writer(request.block);
  writer.add(fmt::format("typedef {} Stored;\ntypedef {} State;\n", writer.stored_type(inputs[0].buffer),
                         writer.stored_type(inputs[3].buffer)));
  writer.constants({{"kCell", static_cast<std::int64_t>(settings.cell)},
                    {"kGates", settings.gates()},
                    {"kSize", request.value(inputs[1].shape[1])},
                    {"kBlocks", spread.blocks},
                    {"kUnits", spread.units},
                    {"kLanes", spread.lanes},
                    {"kQuads", spread.quads},
                    {"kThreads", spread.threads},
                    {"kSequences", sequences},
                    {"kTile", power_of_two_above(sequences)}});
  writer.add(device_source("recurrent.cuh"));
  const auto pointer = [&](const std::vector<View>& views, std::size_t index) {
    return index < views.size() ? writer.pointer(views[index]) : "nullptr";
  };
  // The direction is an argument, so that both directions of a layer have one source and can share a launch.
  const std::int64_t batch = request.value(inputs[0].shape[1]);
  const std::vector<std::string> common = {pointer(inputs, 0),
                                           pointer(inputs, 1),
                                           pointer(inputs, lengths),
                                           writer.argument("i32", request.value(inputs[0].shape[0])),
                                           writer.argument("i32", batch),
                                           writer.argument("i32", settings.reverse ? 1 : 0)};
  std::vector<std::string> own;
  for (std::size_t index = 2; index < lengths; ++index) {
    own.push_back(pointer(inputs, index));
  }
  for (std::size_t index = 0; index < (backward ? 3U : 4U); ++index) {
    own.push_back(pointer(composite.outputs, index));
  }
  Subkernel subkernel = writer.finish(
      fmt::format("TAPE_INLINE void run(const u64* args, i32 group, bool) {{\n  await_previous_launch();\n  "
                  "{}({{{}}}, group, {});\n}}\n",
                  backward ? "recur_backward" : "recur", join(common), join(own)),
      divide_rounding_up(batch, sequences) * spread.blocks, static_cast<int>(spread.threads));
  subkernel.cluster = static_cast<int>(spread.blocks);
  subkernel.shared = 2 * sequences * (backward ? settings.gates() : 1) * spread.quads * spread.lanes * 16;
  return subkernel;
}

}  // namespace

Proposal propose_recurrent(const Request& request) {
  const Composite* composite = request.composite(kRecurrent) != nullptr
                                   ? request.composite(kRecurrent)
                                   : request.composite(kRecurrentGradient);
  if (composite == nullptr) {
    return Declined();
  }
  const std::vector<View>& inputs = composite->inputs;
  const Gpu& gpu = request.target.gpu;
  const std::int64_t batch = request.value(inputs[0].shape[1]);
  if (auto unmet = first_unmet({
          {request.type_of(inputs[0]) != DType::F64 && request.type_of(inputs[3]) != DType::F64,
           "it is in f64"},
          {request.value(product_of(inputs[0].shape)) > 0, "it has no elements"},
          {request.value(inputs[0].shape[0]) < std::int64_t{1} << 30, "it has 2^30 steps or more"},
      })) {
    return *unmet;
  }
  const std::int64_t gates = RecurrentSettings::of(*composite).gates();
  const std::optional<WeightSpread> spread = spread_for(request.value(inputs[1].shape[1]), gates, gpu);
  if (!spread) {
    return decline("the weight does not fit in the registers of {}",
                   gpu.clusters ? "a cluster of 8 blocks" : "a block");
  }
  // Clusters do not pack evenly: an H200 cannot hold 16 of 8 blocks.
  const std::int64_t clusters =
      std::max<std::int64_t>(2, gpu.multiprocessors * (spread->blocks > 2 ? 7 : 8) / 8 / spread->blocks);
  const Command* twin = twin_of(*composite, request.block);
  const std::int64_t own_clusters = twin != nullptr ? clusters / 2 : clusters;
  const std::int64_t sequences =
      std::min(divide_rounding_up(batch, own_clusters), spread->most_sequences(gates));
  // Past two waves of blocks, a matmul for each step uses the GPU as well.
  const std::int64_t most = 2 * clusters * spread->most_sequences(gates) *
                            std::max<std::int64_t>(1, kUsualThreads / spread->threads);
  if (batch > most) {
    return decline("the batch has more than {} sequences", most);
  }
  Accesses accesses = request.command().accesses;
  if (twin != nullptr) {
    // Otherwise this one could join the launch that makes the other's inputs.
    for (const View& input : std::get<Composite>(twin->operation).inputs) {
      add_to(accesses, {{input.buffer}, {}});
    }
  }
  return Plan(Launch{.work = std::vector{recurrent_subkernel(request, *composite, *spread, sequences)},
                     .accesses = accesses});
}

}  // namespace tape::cuda
