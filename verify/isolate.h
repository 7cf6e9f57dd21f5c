// One command of a tape as a tape of its own, which prepares to the same kernels as it does in place.
#pragma once

#include "vm/running/program.h"

namespace tape {

/// Tensors by the BufferId that they have in the whole tape.
using BufferValues = std::map<BufferId, HostTensor>;

class IsolatedCommand {
 public:
  /// `command` is not a branch or a loop, and if it is a call, it uses no state.
  IsolatedCommand(const Tape& whole, const Command& command, const SymbolValues& symbols);

  /// Its one exported function is the last.
  const Tape& tape() const { return tape_; }
  /// What the rest of the whole tape can see of its accesses.
  const Accesses& accesses() const { return visible_; }
  static std::string name_of(BufferId id) { return fmt::format("$b{}", id); }

  /// What run() takes. It has the old contents of what is written too.
  NamedTensors arguments(const BufferValues& values) const;

  /// The same, with every float as f64, and the results of exp, tanh and the like off by a share of up to
  /// `jitter`.
  IsolatedCommand widened(double jitter, std::uint64_t seed) const;

  /// Gives what the command writes, and leaves the engine's tensors as they were.
  NamedTensors run(Engine& engine, const NamedTensors& arguments) const;

 private:
  Tape tape_;
  Accesses visible_;
  SymbolValues symbols_;
  std::map<BufferId, BufferId> buffers_;
};

/// Every byte is 0xff, which is NaN for floats, so that a missed store shows. A bool is true.
HostTensor poisoned(const Buffer& buffer, const SymbolValues& symbols);

}  // namespace tape
