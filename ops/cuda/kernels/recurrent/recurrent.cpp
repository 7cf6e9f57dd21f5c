// Plans recurrent.cuh.
#include "ops/definitions/composites/layers/recurrent.h"

#include <algorithm>

#include "ops/codegen/dependencies.h"
#include "ops/cuda/kernels/passes.h"

namespace tape::cuda {
namespace {

/// On an H200, twice as many threads with half the weights each took a quarter longer.
constexpr std::int64_t kUsualThreads = 256;
/// Every block of a team collects the whole vector at each step, so a larger team soon loses to a matmul.
constexpr std::int64_t kSmallTeam = 8;
/// Past this, a matmul for each step is faster for all but the smallest batches.
constexpr std::int64_t kMostUnits = 512;

/// How a team's threads share the weight.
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

  /// How many sequences a team can take at once: each needs a lane, and a register for each gate.
  std::int64_t most_sequences(std::int64_t gates) const {
    constexpr std::int64_t kOtherRegisters = 56;
    // Each quarter of a multiprocessor has 16,384 registers for its own warps.
    const std::int64_t available =
        std::min<std::int64_t>(255, 16384 / (divide_rounding_up(threads, 128) * 32));
    return std::min({(available - kOtherRegisters) / gates - 4 * quads, lanes, std::int64_t{8}});
  }

  /// For each sequence, if a vector has so many parts.
  Bytes shared(std::int64_t parts) const { return 2 * parts * quads * lanes * 16; }
};

/// The smallest team in which a step's products take about as long as its exchange, or else the largest.
std::optional<WeightSpread> small_team_for(std::int64_t size, std::int64_t gates) {
  constexpr std::int64_t kFewWeights = 16384;
  std::optional<WeightSpread> best;
  for (std::int64_t blocks = 1; blocks <= kSmallTeam; blocks *= 2) {
    const WeightSpread spread = WeightSpread::of(size, blocks);
    if (spread.most_sequences(gates) > 0 && (!best || gates * best->units * size > kFewWeights)) {
      best = spread;
    }
  }
  return best;
}

/// A small team if one holds the weight, or else the smallest that takes a few sequences.
WeightSpread team_for(std::int64_t size, std::int64_t gates) {
  if (const std::optional<WeightSpread> small = small_team_for(size, gates)) {
    return *small;
  }
  const auto with = [&](std::int64_t lanes) {
    return WeightSpread::of(size, divide_rounding_up(size * lanes, kUsualThreads));
  };
  return with(8).most_sequences(gates) >= 4 ? with(8) : with(16);
}

/// One direction of a layer, or its gradient, and how it is dealt out.
struct Sweep {
  const Composite& composite;
  std::int64_t size;
  std::int64_t batch;
  /// Of the vector that a team shares.
  std::int64_t parts;
  WeightSpread spread;
  /// The teams that run at once, and the sequences that each can take.
  std::int64_t teams;
  std::int64_t most_sequences;

  /// Each of these two is for a launch that so many sweeps share.
  std::int64_t sequences(std::int64_t sweeps) const {
    return std::min(divide_rounding_up(batch, teams / sweeps), most_sequences);
  }

  /// As mailbox.cuh lays them out.
  Bytes mail_bytes(std::int64_t sweeps) const {
    const std::int64_t each = sequences(sweeps);
    return aligned_size(128 + divide_rounding_up(batch, each) * 2 * each * parts * size * 8);
  }
};

OrDeclined<Sweep> sweep_of(const Composite& composite, const Request& request) {
  const std::vector<View>& inputs = composite.inputs;
  const Gpu& gpu = request.target.gpu;
  const std::int64_t size = request.value(inputs[1].shape[1]);
  if (auto unmet = first_unmet({
          {request.type_of(inputs[0]) != DType::F64 && request.type_of(inputs[3]) != DType::F64,
           "it is in f64"},
          {request.value(product_of(inputs[0].shape)) > 0, "it has no elements"},
          {request.value(inputs[0].shape[0]) < std::int64_t{1} << 30, "it has 2^30 steps or more"},
      })) {
    return *unmet;
  }
  if (size > kMostUnits) {
    return decline("it has more than {} units", kMostUnits);
  }
  const std::int64_t gates = RecurrentSettings::of(composite).gates();
  const WeightSpread spread = team_for(size, gates);
  // A team's blocks wait for each other, so one must fit beside a ring or a part of another launch's team.
  const std::int64_t teams = gpu.multiprocessors / spread.blocks;
  if (teams < 2) {
    return decline("the weight does not fit in the registers of half the GPU");
  }
  const std::int64_t parts = composite.name == kRecurrentGradient ? gates : 1;
  // A kilobyte is left for what the source declares.
  const std::int64_t sequences =
      std::min(spread.most_sequences(gates), (gpu.shared - 1024) / spread.shared(parts));
  // A matmul for each step is as fast past two waves of small teams. Large ones lose past one wave in f32,
  // and past half a wave in 16 bits.
  const std::int64_t wave = teams * sequences * std::max<std::int64_t>(1, kUsualThreads / spread.threads);
  const std::int64_t most = spread.blocks <= kSmallTeam                ? 2 * wave
                            : request.type_of(inputs[0]) == DType::F32 ? wave
                                                                       : wave / 2;
  const std::int64_t batch = request.value(inputs[0].shape[1]);
  if (batch > most) {
    return decline("the batch has more than {} sequences", most);
  }
  return Sweep{composite, size, batch, parts, spread, teams, sequences};
}

/// The next command, if it may be the layer's other direction, which can share this one's launch.
std::optional<Sweep> twin_of(const Sweep& sweep, const Request& request) {
  const auto* next =
      request.commands.size() > 1 ? std::get_if<Composite>(&request.commands[1].operation) : nullptr;
  if (next == nullptr || next->name != sweep.composite.name ||
      conflict(request.command().accesses, request.commands[1].accesses)) {
    return std::nullopt;
  }
  const OrDeclined<Sweep> twin = sweep_of(*next, request);
  const bool is_alike = twin && twin->size == sweep.size && twin->spread.blocks == sweep.spread.blocks &&
                        twin->spread.threads == sweep.spread.threads;
  return is_alike ? std::optional(*twin) : std::nullopt;
}

Subkernel recurrent_subkernel(const Request& request, const Sweep& sweep, std::int64_t sequences,
                              WorkspaceOffset mail) {
  const Composite& composite = sweep.composite;
  const WeightSpread& spread = sweep.spread;
  const RecurrentSettings settings = RecurrentSettings::of(composite);
  const bool backward = composite.name == kRecurrentGradient;
  const std::vector<View>& inputs = composite.inputs;
  const std::size_t lengths = lengths_input_of(composite.name);
  SubkernelWriter writer(request.block);
  writer.add(fmt::format("typedef {} Stored;\ntypedef {} State;\n", writer.stored_type(inputs[0].buffer),
                         writer.stored_type(inputs[3].buffer)));
  writer.constants({{"kCell", static_cast<std::int64_t>(settings.cell)},
                    {"kGates", settings.gates()},
                    {"kSize", sweep.size},
                    {"kBlocks", spread.blocks},
                    {"kUnits", spread.units},
                    {"kLanes", spread.lanes},
                    {"kQuads", spread.quads},
                    {"kThreads", spread.threads},
                    {"kSequences", sequences},
                    {"kTile", power_of_two_above(sequences)}});
  writer.add(device_source("mailbox.cuh"));
  writer.add(device_source("recurrent.cuh"));
  const auto pointer = [&](const std::vector<View>& views, std::size_t index) {
    return index < views.size() ? writer.pointer(views[index]) : "nullptr";
  };
  // The direction is an argument, so that both directions of a layer have one source and can share a launch.
  const std::vector<std::string> common = {pointer(inputs, 0),
                                           pointer(inputs, 1),
                                           pointer(inputs, lengths),
                                           writer.argument("i32", request.value(inputs[0].shape[0])),
                                           writer.argument("i32", sweep.batch),
                                           writer.argument("i32", settings.reverse ? 1 : 0),
                                           writer.workspace(mail.offset)};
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
      divide_rounding_up(sweep.batch, sequences) * spread.blocks, static_cast<int>(spread.threads));
  subkernel.shared = sequences * spread.shared(sweep.parts);
  return subkernel;
}

Proposal plan(const Request& request, const Sweep& first) {
  std::vector<Sweep> sweeps = {first};
  if (const std::optional<Sweep> twin = twin_of(first, request)) {
    sweeps.push_back(*twin);
  }
  const std::int64_t count = std::ssize(sweeps);
  PassList passes(request, sweeps.size());
  Bytes bytes = 0;
  std::ranges::for_each(sweeps, [&](const Sweep& sweep) { bytes += sweep.mail_bytes(count); });
  WorkspaceOffset mail = first.spread.blocks > 1 ? passes.reserve_zeroed(bytes) : WorkspaceOffset();
  for (const Sweep& sweep : sweeps) {
    Subkernel subkernel = recurrent_subkernel(request, sweep, sweep.sequences(count), mail);
    subkernel.shares_launch = &sweep != sweeps.data();
    passes.add(std::move(subkernel));
    mail.offset += sweep.mail_bytes(count);
  }
  return passes.finish();
}

}  // namespace

Proposal propose_recurrent(const Request& request) {
  const Composite* composite = request.composite(kRecurrent) != nullptr
                                   ? request.composite(kRecurrent)
                                   : request.composite(kRecurrentGradient);
  if (composite == nullptr) {
    return Declined();
  }
  const OrDeclined<Sweep> sweep = sweep_of(*composite, request);
  if (!sweep) {
    return sweep.declined();
  }
  return plan(request, *sweep);
}

}  // namespace tape::cuda
