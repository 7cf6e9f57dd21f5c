// How a back end says what runs each command, and why nothing faster does.
#pragma once

#include "schema/tape.h"

namespace tape {

struct Block;

struct KernelChoice {
  struct Refusal {
    std::string kernel;
    std::string reason;
  };

  /// The block's command. One with a prologue or an epilogue may have a choice for each piece.
  std::uint32_t command = 0;
  /// Empty for a composite that no kernel takes.
  std::string kernel;
  /// Whether the command is fused into the launch of another one.
  bool fused = false;
  /// The faster candidates for this kind of command.
  std::vector<Refusal> refusals = {};
  /// Whether it grants what Block::batch_invariant asks for.
  bool batch_invariant = false;
};

/// The part of a device that needs no hardware, so that it can also stand for a GPU that is not present.
class KernelChooser {
 public:
  virtual ~KernelChooser() = default;

  /// Whether a block may hold this composite. `block` gives the buffers and symbols.
  virtual bool supports(const Composite& /*composite*/, const Block& /*block*/) { return false; }
  /// In the order of the commands. The block may also hold a composite that is not supported. It is empty if
  /// the back end generates a kernel for every command.
  virtual std::vector<KernelChoice> explain(const Block& /*block*/) { return {}; }
};

}  // namespace tape
