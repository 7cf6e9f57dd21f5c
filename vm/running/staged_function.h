// Runs a function that computes sizes. The host carries out each Bind, and each branch or loop that holds
// one. The stages between them are prepared when they are reached, and are kept by the values of the symbols
// that they use, so a new size prepares again only the stages that have it.
#pragma once

#include <list>

#include "vm/planning/stages.h"
#include "vm/running/placed_function.h"

namespace tape {

class StagedFunction {
 public:
  /// Gives the tensor of an input, an output, a constant or state, for these values of the symbols.
  using Finder = std::function<const DeviceTensor&(BufferId, const SymbolValues&)>;

  /// `tape` must be valid, and outlive this.
  StagedFunction(Engine& engine, const Tape& tape, const Function& function);

  const std::vector<BufferId>& external_buffers() const { return external_; }
  /// How often a stage has been prepared.
  std::int64_t preparations() const { return preparations_; }

  /// `symbols` has those that the inputs decide.
  void run(const SymbolValues& symbols, const Finder& find);
  /// The timings stay valid as long as this does.
  std::vector<PreparedFunction::Timing> profile(const SymbolValues& symbols, const Finder& find);

 private:
  struct Variant {
    std::shared_ptr<PlacedFunction> function;
    std::uint64_t memory_version = 0;
  };

  /// One run.
  struct Walk {
    SymbolValues symbols;
    const Finder& find;
    std::function<void(const std::shared_ptr<PlacedFunction>&)> start;
  };

  void walk_all(Walk walk);
  void walk_through(std::span<const Command> commands, Walk& walk);
  void run_loop(const While& loop, Walk& walk);
  void run_stage(std::size_t number, Walk& walk);
  /// Takes the Binds at the start of `commands`, and gives their count.
  std::size_t run_binds(std::span<const Command> commands, Walk& walk);
  void set_symbol(const Command& bind, std::int64_t value, SymbolValues& symbols) const;
  bool holds(BufferId condition, const Walk& walk);
  const DeviceTensor& tensor_for(BufferId id, const Walk& walk);

  Engine& engine_;
  const Tape& tape_;
  const Function& function_;
  std::vector<Stage> stages_;
  std::map<const Command*, std::size_t> stage_starting_at_;
  /// By stage. The most recently used comes first.
  std::vector<std::list<Variant>> variants_;
  std::vector<BufferId> external_;
  std::multimap<SymbolId, const Requirement*> requirements_;
  /// The temporaries that outlast a stage. Their memory only grows, and the version counts how often.
  std::map<BufferId, DeviceTensor> lasting_;
  std::uint64_t memory_version_ = 1;
  std::set<std::shared_ptr<PlacedFunction>> profiled_;
  std::int64_t preparations_ = 0;
};

}  // namespace tape
