// The symbols that tell a function its place among the ranks. No input gives them; the VM binds them by name.
#pragma once

#include <algorithm>
#include <array>

#include "base/size.h"

namespace tape {

enum class RankSymbol : std::uint8_t {
  Count,
  Own,
  FirstSample,  // of this rank's share, in the global batch
  Samples,      // in that share
  AllSamples,
};

inline constexpr std::array<std::string_view, 5> kRankSymbolNames = {
    "ranks.count", "ranks.own", "ranks.first_sample", "ranks.samples", "ranks.all_samples"};
inline constexpr std::int64_t kMostRanks = 1 << 20;
inline constexpr std::int64_t kMostGlobalSamples = std::int64_t{1} << 40;

inline std::optional<RankSymbol> as_rank_symbol(const Symbol& symbol) {
  const auto* found = std::ranges::find(kRankSymbolNames, symbol.name);
  return found == kRankSymbolNames.end()
             ? std::nullopt
             : std::optional(static_cast<RankSymbol>(found - kRankSymbolNames.begin()));
}

/// It is added to `symbols` if it is new.
inline Size size_of(RankSymbol which, std::vector<Symbol>& symbols) {
  const std::string_view name = kRankSymbolNames.at(static_cast<std::size_t>(which));
  const auto id = static_cast<SymbolId>(std::ranges::find(symbols, name, &Symbol::name) - symbols.begin());
  if (id == symbols.size()) {
    symbols.push_back({std::string(name), which == RankSymbol::Count ? 1 : 0,
                       which <= RankSymbol::Own ? kMostRanks : kMostGlobalSamples});
  }
  return Size::symbol(id, symbols[id]);
}

}  // namespace tape
