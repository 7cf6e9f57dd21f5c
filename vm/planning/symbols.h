// Finds the values of a function's symbols from the shapes of its inputs.
#pragma once

#include "base/assignments.h"
#include "ops/collectives/rank_symbols.h"
#include "schema/tape.h"

namespace tape {

/// One rank's part of a global batch.
struct Share {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t all = 0;
};

struct RankPlace {
  int rank = 0;
  int ranks = 1;
  std::optional<Share> share = {};
};

/// `shapes` has one for each input. Throws ErrorCode::BadInput, naming the input, if they do not fit the
/// signature, the symbols' bounds or the function's requirements.
SymbolValues bind_symbols(const Tape& tape, const Function& function, const std::vector<Shape>& shapes,
                          const RankPlace& place = {});

inline constexpr std::int64_t kUsualSize = 64;
inline constexpr std::int64_t kAtTheBound = std::numeric_limits<std::int64_t>::max();

/// The values in `chosen`, and for each other symbol the nearest to `usual` that its bounds allow.
/// The symbols of the ranks are as for one rank and one sample.
SymbolValues choose_symbols(const Tape& tape, const Dimensions& chosen, std::int64_t usual = kUsualSize);

/// These two pass over a requirement whose symbols are not all bound.
void check_requirement(const Tape& tape, const Requirement& requirement, const SymbolValues& symbols);
void check_requirements(const Tape& tape, const Function& function, const SymbolValues& symbols);

/// `value`, unless it is outside the bounds of the symbol that the command binds.
std::int64_t checked_value(const Tape& tape, const Command& bind, std::int64_t value);

/// "name(x: f32[n, 8]) -> (y: f32[n])".
std::string signature_of(const Tape& tape, const Function& function);

/// Adds the symbols of the commands' own sizes, in nested commands too.
void add_used_symbols(std::span<const Command> commands, SymbolSet& symbols);

}  // namespace tape
