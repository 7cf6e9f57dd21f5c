// Which kernel runs each command of a function, and why no faster one does.
#pragma once

#include "vm/running/engine.h"

namespace tape {

struct ExplainedCommand {
  Command command;
  /// A matmul with a prologue or an epilogue may have several. A composite that runs as its fallback has
  /// one with no kernel. There are none if the back end has no choice to make.
  std::vector<KernelChoice> choices;
};

/// The composites that run as their fallbacks come first, and then all commands in order, those of
/// fallbacks, branches and loops included. `chooser` may be the engine's device, or stand for another.
std::vector<ExplainedCommand> explain(const Engine& engine, KernelChooser& chooser, const Tape& tape,
                                      FunctionId function, const SymbolValues& symbols);

/// Whether all the function's commands have kernels that grant what Block::batch_invariant asks for.
bool can_be_batch_invariant(const Engine& engine, KernelChooser& chooser, const Tape& tape,
                            FunctionId function, const SymbolValues& symbols);

}  // namespace tape
