#include "vm/running/rank_agreement.h"

#include <algorithm>

#include "ops/definitions/composites/collectives.h"
#include "vm/running/program.h"
#include "vm/tensors/tensor_math.h"

namespace tape {
namespace {

using Numbers = std::vector<std::int64_t>;

std::int64_t hash_of_text(const std::string& text) {
  return static_cast<std::int64_t>(std::hash<std::string>()(text));
}

std::optional<SymbolId> id_of(RankSymbol which, const Tape& tape) {
  const auto found = std::ranges::find(tape.symbols, which, as_rank_symbol);
  return found == tape.symbols.end() ? std::nullopt
                                     : std::optional(static_cast<SymbolId>(found - tape.symbols.begin()));
}

template <typename Item>
std::vector<Item> gathered(Communicator& ranks, const std::vector<Item>& own) {
  std::vector<Item> all(own.size() * ranks.ranks());
  ranks.gather(std::as_writable_bytes(std::span(all)), std::as_bytes(std::span(own)));
  return all;
}

/// Each rank's items, one rank after another. A host that brings its own NCCL may have no MPI.
template <typename Item>
std::vector<Item> gathered(Engine& engine, const std::vector<Item>& own) {
  Communicator& ranks = *engine.communicator();
  if (ranks.nccl() == nullptr || !engine.device_runs_collectives() || own.empty()) {
    return gathered(ranks, own);
  }
  std::vector<Item> all(own.size() * ranks.ranks());
  const Communicator::Target target = std::as_writable_bytes(std::span(all));
  const Bytes bytes = std::ssize(target) / ranks.ranks();
  Device& device = engine.device();
  const DeviceTensor from{DType::U8, {bytes}, device.allocate(bytes)};
  const DeviceTensor to{DType::U8, {ranks.ranks(), bytes}, device.allocate(std::ssize(target))};
  device.upload(from.at(), std::as_bytes(std::span(own)));
  run_operation(device,
                Composite{std::string(kAllGather),
                          {View::dense(0, sizes_of(from.shape))},
                          {View::dense(1, sizes_of(to.shape))},
                          Attributes().set("ranks", Size(ranks.ranks())),
                          {}},
                {from, to}, {});
  device.download(target, to.at());
  return all;
}

void check_weights_agree(Engine& engine, const LoadedTape& loaded) {
  std::vector<std::string_view> names;
  Numbers hashes;
  std::string bytes;
  for (BufferId id = 0; id < loaded.tape.buffers.size(); ++id) {
    if (loaded.tape.buffers[id].parameter) {
      const DeviceTensor& tensor = persistent_tensor(engine, loaded, id);
      bytes.resize(tensor.bytes());
      engine.device().download(std::as_writable_bytes(std::span(bytes)), tensor.at());
      names.emplace_back(loaded.tape.buffers[id].name);
      hashes.push_back(hash_of_text(bytes));
    }
  }
  const Numbers all = gathered(engine, hashes);
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (all[index] != all[index % names.size()]) {
      fail(ErrorCode::BadInput,
           "ranks 0 and {} start with different values of '{}'; give all ranks one seed and the same weights",
           index / names.size(), names[index % names.size()]);
    }
  }
}

void describe_collectives(const Command& command, std::span<const Buffer> buffers,
                          const SymbolValues& symbols, std::string& text) {
  if (const auto* collective = std::get_if<Composite>(&command.operation); is_collective(command.operation)) {
    text += fmt::format("{} {} {};", command.location, collective->name,
                        CollectiveSettings::of(*collective).root);
    for (const View& input : collective->inputs) {
      text += to_string(buffers[input.buffer].type, evaluate(input.shape, symbols));
    }
    return;
  }
  for (const Commands* body : bodies_of(command.operation)) {
    std::ranges::for_each(*body,
                          [&](const Command& inner) { describe_collectives(inner, buffers, symbols, text); });
  }
}

void check_claims(const std::vector<RankClaim>& claims) {
  Numbers shares;
  Numbers totals;
  std::int64_t samples = 0;
  for (const RankClaim& claim : claims) {
    if (claim.collectives != claims[0].collectives) {
      fail(ErrorCode::BadInput,
           "ranks 0 and {} have reached different collectives, or give them different shapes", shares.size());
    }
    shares.push_back(claim.samples);
    totals.push_back(claim.all_samples);
    samples += claim.samples;
  }
  if (claims.size() > 1 && totals != Numbers(totals.size(), samples)) {
    fail(ErrorCode::BadInput,
         "the ranks have [{}] samples, and take the global batch to have [{}]; give each its share with "
         "set_share",
         join(shares), join(totals));
  }
}

}  // namespace

RankClaim claim_of(const Command& command, std::span<const Buffer> buffers, const SymbolValues& symbols) {
  std::string text = "one ";
  describe_collectives(command, buffers, symbols, text);
  return {hash_of_text(text)};
}

std::optional<RankClaim> claim_of(const Engine& engine, const Tape& tape, FunctionId function,
                                  const SymbolValues& symbols) {
  const auto twin = std::ranges::find(tape.functions, function, &Function::stands_for);
  if (!engine.communicator() || twin == tape.functions.end()) {
    return std::nullopt;
  }
  std::string text;
  bool trains = false;
  for (const Command& command : twin->commands) {
    describe_collectives(command, tape.buffers, symbols, text);
    trains = trains || std::ranges::any_of(command.accesses.writes,
                                           [&](BufferId id) { return tape.buffers[id].parameter; });
  }
  const std::optional<SymbolId> samples = id_of(RankSymbol::Samples, tape);
  const std::optional<SymbolId> all_samples = id_of(RankSymbol::AllSamples, tape);
  return trains && samples && all_samples
             ? RankClaim{hash_of_text(text), symbols[*samples], symbols[*all_samples], 1}
             : RankClaim{hash_of_text(text)};
}

void check_ranks_agree(Communicator& ranks, const RankClaim& claim) {
  check_claims(gathered(ranks, std::vector{claim}));
}

void check_ranks_agree(Engine& engine, const LoadedTape& loaded, RankClaim claim) {
  if (loaded.agreed_among.lock() == engine.communicator()) {
    claim.compares_weights = 0;
  }
  if (!engine.communicator() || (claim.compares_weights == 0 && engine.communicator()->ranks() == 1)) {
    return;
  }
  const std::vector<RankClaim> claims = gathered(engine, std::vector{claim});
  check_claims(claims);
  if (std::ranges::count(claims, 1, &RankClaim::compares_weights) > 0) {
    check_weights_agree(engine, loaded);
    loaded.agreed_among = engine.communicator();
  }
}

}  // namespace tape
