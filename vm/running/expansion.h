// A function as a device sees it: its sizes checked, and its calls replaced by what they call.
#pragma once

#include "vm/running/engine.h"

namespace tape {

struct Expansion {
  /// The tape's, and then callees' temporaries.
  std::vector<Buffer> buffers;
  /// A Call that remains runs a user's kernel, and its `function` is an index into `user_launches`.
  Commands commands;
  std::vector<UserLaunch> user_launches;
  /// By BufferId: how many commands name the buffer.
  std::vector<std::uint32_t> uses;
  /// The composites that were replaced by their fallbacks because `stays` said so.
  Commands declined;
  bool can_fault = false;
  bool has_collectives = false;
};

struct ExpansionRules {
  /// A composite that does not stay is replaced by its fallback. A collective stays if the engine has ranks.
  std::function<bool(const Composite&)> stays;
  /// Gives the new immediate of a Check at a location.
  std::function<std::uint64_t(LocationId)> site_of;
};

/// On an engine with ranks, a function that stands for this one is taken instead.
const Function& function_to_run(const Engine& engine, const Tape& tape, FunctionId function);

/// `tape` must be valid. Throws if the function computes sizes.
Expansion expand(const Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols,
                 const ExpansionRules& rules);

}  // namespace tape
