// Takes out of a function the commands that give the same results in every run, because they read only
// constants and use no symbol: a weight in another layout, a norm's folded scale, a table of places, a mask.
#pragma once

#include "schema/tape.h"

namespace tape {

struct InvariantRules {
  /// Whether a constant stays as it is from run to run, unless the VM is told otherwise.
  std::function<bool(BufferId)> is_fixed;
  /// The most memory that the results may take.
  Bytes budget = 0;
  /// Whether copies of convolutions' weights are left to the device.
  bool leaves_convolution_weights = false;
};

struct SplitFunction {
  /// The tape with the same ids, in which the function lacks those commands, and has their results as
  /// constants. Functions that it does not call are empty.
  Tape rest;
  /// Its only function has those commands, and their results are of the class Output.
  Tape invariants;
  /// The whole tape's buffers, by those of `invariants`.
  std::vector<BufferId> buffers;
  Bytes result_bytes = 0;
};

/// Nothing if there are no such commands. `function` is one of the tape's, which must be valid.
std::optional<SplitFunction> split_invariants(const Tape& tape, const Function& function,
                                              const InvariantRules& rules);

}  // namespace tape
