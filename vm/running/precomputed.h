// The results of a function's invariant commands (see planning/invariants.h), which all its plans share. They
// are computed before the first run, and again after the host writes a constant that they come from.
#pragma once

#include "vm/planning/invariants.h"
#include "vm/running/placed_function.h"

namespace tape {

/// The form of `function` that the engine runs, split as suits its device.
std::optional<SplitFunction> split_on(
    Engine& engine, const Tape& tape, FunctionId function,
    const std::function<bool(BufferId)>& is_fixed = [](BufferId) { return true; });

class Precomputed {
 public:
  /// Null if the function has no invariant commands, or the device no room for their results. `constants`
  /// gives the tensor of one of the tape's.
  static std::shared_ptr<Precomputed> of(Engine& engine, const Tape& tape, FunctionId function,
                                         const PlacedFunction::Finder& constants);

  Precomputed(Engine& engine, SplitFunction split, PlacedFunction::Finder constants);

  /// What is left to run.
  const Tape& rest() const { return split_.rest; }
  /// Null unless the buffer is one of the results.
  const DeviceTensor* find(BufferId id) const;

  /// Starts to compute the results, if they may be out of date. Memory that the host has since shared can
  /// change at any time, so what comes from it is computed again for each run.
  void refresh(bool starts_run);

 private:
  struct Source {
    BufferId id;
    std::shared_ptr<PackedCopies> changes = {};
    std::uint64_t version = 0;
  };

  void find_sources();

  Engine& engine_;
  SplitFunction split_;
  PlacedFunction::Finder constants_;
  std::map<BufferId, DeviceTensor> results_;
  PlacedFunction function_;
  std::vector<Source> sources_;
  std::uint64_t layout_version_ = 0;
  /// The engine's count when the results were last computed. A run that failed since may have been that one.
  std::optional<std::uint64_t> failed_runs_;
};

struct MemoryNeeds {
  Bytes persistent = 0;
  Bytes arguments = 0;
  /// These include what is precomputed.
  Bytes temporaries = 0;
};

MemoryNeeds memory_needs(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols);

}  // namespace tape
