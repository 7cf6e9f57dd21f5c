// A prepared function that follows its tensors: it packs weights, and binds again when memory has moved.
#pragma once

#include "vm/running/prepared_function.h"

namespace tape {

class PlacedFunction {
 public:
  /// Gives the tensor of one of the prepared function's external buffers.
  using Finder = std::function<const DeviceTensor&(BufferId)>;

  PlacedFunction(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols,
                 bool batch_invariant = false)
      : engine_(engine), prepared_(engine, tape, function, symbols, batch_invariant) {}

  PreparedFunction& prepared() { return prepared_; }

  /// Whether no tensor of the engine has moved since place(), and no packed weight has been written.
  bool is_current() const;
  Rebinding place(const Finder& tensor_for);

 private:
  struct PackedWeight {
    std::shared_ptr<PackedCopies> copies;
    std::uint64_t version = 0;
    std::shared_ptr<Memory> copy = {};
  };

  std::vector<Placement> pack_weights(const Finder& tensor_for);

  Engine& engine_;
  PreparedFunction prepared_;
  std::uint64_t layout_version_ = 0;
  std::vector<PackedWeight> packed_;
  /// The address of each external buffer and packed weight, then the arena's.
  std::vector<void*> bound_;
};

}  // namespace tape
