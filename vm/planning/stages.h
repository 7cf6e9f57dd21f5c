// Cuts a function that computes sizes into stages: the longest runs of commands that hold no Bind.
#pragma once

#include "schema/tape.h"

namespace tape {

struct Stage {
  /// The commands that it stands for, in the whole tape.
  std::span<const Command> commands;
  /// Whether those are in a branch or a loop.
  bool is_nested = false;
  /// Its last function is the stage. A temporary that outlasts the stage is of the class Output here.
  Tape tape = {};
  /// The whole tape's, by the stage's.
  std::vector<BufferId> buffers = {};
  std::vector<LocationId> locations = {};
  /// Those that it uses.
  SymbolSet symbols = {};

  FunctionId function() const { return static_cast<FunctionId>(tape.functions.size() - 1); }
};

/// In the order of their commands. `tape` must be valid, and outlive them.
std::vector<Stage> stages_of(const Tape& tape, const Function& function);

}  // namespace tape
