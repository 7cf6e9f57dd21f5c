#include "vm/running/rank_agreement.h"

#include <algorithm>
#include <numeric>

#include "ops/definitions/composites/collectives.h"
#include "vm/tensors/tensor_math.h"

namespace tape {
namespace {

using Numbers = std::vector<std::int64_t>;

std::optional<SymbolId> id_of(RankSymbol which, const Tape& tape) {
  const auto found = std::ranges::find(tape.symbols, which, as_rank_symbol);
  return found == tape.symbols.end() ? std::nullopt
                                     : std::optional(static_cast<SymbolId>(found - tape.symbols.begin()));
}

/// Each rank's numbers, one rank after another. A host that brings its own NCCL may have no MPI.
Numbers gathered(Engine& engine, const Numbers& own) {
  Communicator& ranks = *engine.communicator();
  Numbers all(own.size() * ranks.ranks());
  const Communicator::Target target = std::as_writable_bytes(std::span(all));
  if (ranks.nccl() == nullptr || !engine.device_runs_collectives()) {
    ranks.gather(target, std::as_bytes(std::span(own)));
    return all;
  }
  Device& device = engine.device();
  const DeviceTensor from{DType::I64, {std::ssize(own)}, device.allocate(8 * std::ssize(own))};
  const DeviceTensor to{DType::I64, {ranks.ranks(), std::ssize(own)}, device.allocate(std::ssize(target))};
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
      hashes.push_back(static_cast<std::int64_t>(std::hash<std::string>()(bytes)));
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

}  // namespace

bool trains_across_ranks(const Engine& engine, const Tape& tape, FunctionId function) {
  const auto twin = std::ranges::find(tape.functions, function, &Function::stands_for);
  return engine.communicator() && twin != tape.functions.end() && id_of(RankSymbol::Samples, tape) &&
         id_of(RankSymbol::AllSamples, tape) &&
         std::ranges::any_of(twin->commands, [&](const Command& command) {
           return std::ranges::any_of(command.accesses.writes,
                                      [&](BufferId id) { return tape.buffers[id].parameter; });
         });
}

void check_ranks_agree(Engine& engine, const LoadedTape& loaded, const SymbolValues& symbols) {
  const bool is_first = loaded.agreed_among.lock() != engine.communicator();
  if (!engine.communicator() || (!is_first && engine.communicator()->ranks() == 1)) {
    return;
  }
  const auto value = [&](RankSymbol which) { return symbols[id_of(which, loaded.tape).value_or(0)]; };
  const Numbers own = {value(RankSymbol::Samples), value(RankSymbol::AllSamples), is_first ? 1 : 0};
  const Numbers all = gathered(engine, own);
  Numbers shares;
  Numbers totals;
  bool any_is_first = false;
  for (std::size_t index = 0; index < all.size(); index += own.size()) {
    shares.push_back(all[index]);
    totals.push_back(all[index + 1]);
    any_is_first = any_is_first || all[index + 2] != 0;
  }
  if (shares.size() > 1 && totals != Numbers(totals.size(), std::reduce(shares.begin(), shares.end()))) {
    fail(ErrorCode::BadInput,
         "the ranks have [{}] samples, and take the global batch to have [{}]; give each its share with "
         "set_share",
         join(shares), join(totals));
  }
  if (any_is_first) {
    check_weights_agree(engine, loaded);
    loaded.agreed_among = engine.communicator();
  }
}

}  // namespace tape
