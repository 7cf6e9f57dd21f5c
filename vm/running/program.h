// A tape loaded on an engine. Its inputs and outputs are the engine's tensors of the same names, and
// TensorNames says which tensors its weights and state are.
#pragma once

#include <list>

#include "ops/weights.h"
#include "vm/running/precomputed.h"
#include "vm/running/rank_agreement.h"
#include "vm/running/staged_function.h"

namespace tape {

/// What a program's plans keep alive.
struct LoadedTape {
  Tape tape;
  /// The constants that have no name.
  std::map<BufferId, DeviceTensor> literals;
  /// The ranks whose weights have been found equal.
  mutable std::weak_ptr<Communicator> agreed_among = {};
  /// Where the named buffers lie in the engine.
  TensorClaims claims = {};
};

struct LoadOptions {
  WeightMatching matching = {};
  /// Tapes of one scope share their weights whatever data they hold, and those of two never do. Without it,
  /// the scope follows from the data.
  std::optional<std::string> scope = {};
};

/// The tensor that a constant or state now is. Throws if it is gone, or has another type or shape.
const DeviceTensor& persistent_tensor(Engine& engine, const LoadedTape& loaded, BufferId id);

/// What a function's plans for all input shapes share. Either may be null.
struct SharedParts {
  std::shared_ptr<Precomputed> precomputed;
  /// For a function that computes sizes.
  std::shared_ptr<StagedFunction> stages;
};

/// One function, ready to replay for one set of input shapes.
class Plan {
 public:
  /// A function that computes no sizes may ask for kernels that are `batch_invariant` (see Block).
  Plan(Engine& engine, std::shared_ptr<const LoadedTape> loaded, FunctionId function, SymbolValues symbols,
       SharedParts shared, bool batch_invariant = false);

  FunctionId function() const { return function_; }
  /// Those that the inputs decide.
  const SymbolValues& symbols() const { return symbols_; }
  bool computes_sizes() const { return stages_ != nullptr; }
  /// Only if it computes no sizes.
  const PreparedFunction& prepared() const { return whole_->prepared(); }
  /// The device's handle, if a run is one executable. Whoever launches that cannot be told of new weights, so
  /// from then on this plan precomputes nothing.
  void* native_handle();
  /// The inputs, outputs, constants, state and precomputed results that a run uses.
  const std::vector<BufferId>& external_buffers() const;
  /// All that a run may write. Buffers past the tape's are callees' temporaries.
  std::set<BufferId> written_buffers() const;

  /// Makes the outputs, and finds every tensor again if any has been replaced. Throws if one is gone
  /// or has another type or shape. An output of a computed size is made by the run.
  Rebinding refresh() { return refresh(false); }
  void upload();

  /// Starts a run. Unless a tensor was replaced or a packed weight written, this allocates nothing and looks
  /// up no name. Engine::synchronize() reports faults. A run waits for each size that it computes, and throws
  /// the faults that came before that.
  void launch();
  std::vector<PreparedFunction::Timing> profile();

 private:
  const DeviceTensor& tensor_for(BufferId id, const SymbolValues& symbols) const;
  void check_overlaps() const;
  Rebinding refresh(bool starts_run);

  Engine& engine_;
  std::shared_ptr<const LoadedTape> loaded_;
  FunctionId function_;
  SymbolValues symbols_;
  std::shared_ptr<Precomputed> precomputed_;
  /// It has one of these two.
  std::unique_ptr<PlacedFunction> whole_;
  std::shared_ptr<StagedFunction> stages_;
  std::optional<RankClaim> rank_claim_;
};

class Program {
 public:
  /// Validates the tape, and gives a first value to each constant and state: from `weights` if it has
  /// that name; otherwise a tensor that it shares is kept; otherwise from the tape.
  Program(Engine& engine, Tape tape, const NamedTensors& weights = {}, const LoadOptions& options = {});

  const Tape& tape() const { return loaded_->tape; }
  std::shared_ptr<const LoadedTape> loaded() const { return loaded_; }
  /// The engine's name for a weight, state, input or output of the tape.
  const std::string& tensor_name(std::string_view name) const;
  /// The parameters that this load filled with random draws.
  const std::vector<std::string>& drawn_parameters() const { return drawn_parameters_; }

  SymbolValues symbols_now(FunctionId function) const;
  const SharedParts& shared_parts(FunctionId function);
  /// The plan for the shapes that the function's inputs now have. Recent plans are kept.
  std::shared_ptr<Plan> prepare(FunctionId function);

  /// Writes the inputs, converting their types where the values fit.
  void write_inputs(FunctionId function, const NamedTensors& inputs);
  NamedTensors read_outputs(FunctionId function);
  /// Writes the inputs, runs, waits and reads the outputs.
  NamedTensors run(FunctionId function, const NamedTensors& inputs);

  /// Every named constant and state.
  NamedTensors read_persistent();
  /// The tape with the data of its unnamed constants, so that it can be loaded again beside those tensors.
  Tape tape_to_reload() const;

 private:
  Engine& engine_;
  std::shared_ptr<LoadedTape> loaded_;
  /// The most recently used comes first.
  std::list<std::shared_ptr<Plan>> plans_;
  std::map<FunctionId, SharedParts> shared_;
  std::uint64_t plans_version_ = 0;
  std::vector<std::string> drawn_parameters_;
};

}  // namespace tape
