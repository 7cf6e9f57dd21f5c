// A collective is right only if all ranks run it, with the same shapes. Averaged gradients also need the
// ranks' shares to make up the global batch, and their models to be equal.
#pragma once

#include "ops/collectives/communicator.h"
#include "schema/tape.h"

namespace tape {

class Engine;
struct LoadedTape;

/// What each rank tells the others before a run or a collective. All messages have one form, so that ranks
/// that have gone different ways find that out, and do not misread one another.
struct RankClaim {
  /// A hash of the collectives that follow.
  std::int64_t collectives = 0;
  /// These are 0 unless the run changes parameters by averaged gradients.
  std::int64_t samples = 0;
  std::int64_t all_samples = 0;
  std::int64_t compares_weights = 0;
};

/// Of a command that is a collective.
RankClaim claim_of(const Command& command, std::span<const Buffer> buffers, const SymbolValues& symbols);
/// Nothing if the engine runs no collective for the function.
std::optional<RankClaim> claim_of(const Engine& engine, const Tape& tape, FunctionId function,
                                  const SymbolValues& symbols);

/// All ranks must call these, and all throw if they disagree. The weights of a tape are compared only once.
void check_ranks_agree(Communicator& ranks, const RankClaim& claim);
void check_ranks_agree(Engine& engine, const LoadedTape& loaded, RankClaim claim);

}  // namespace tape
