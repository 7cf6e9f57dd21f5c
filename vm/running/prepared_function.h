// A function prepared for one device and one set of symbol values: its calls expanded, each straight
// run of commands made into an executable, and its memory planned. Nothing is allocated or bound yet.
#pragma once

#include "vm/planning/memory_plan.h"
#include "vm/running/engine.h"

namespace tape {

class PreparedFunction {
 public:
  /// `tape` must be valid, and outlive this. For `batch_invariant`, see Block.
  PreparedFunction(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols,
                   bool batch_invariant = false);

  /// The tape's buffers that the function uses, apart from temporaries.
  const std::vector<BufferId>& external_buffers() const { return external_; }
  Bytes arena_bytes() const { return memory_.size; }
  /// Every step, in an order in which they may run. Buffers past the tape's are callees' temporaries.
  const std::vector<Step>& steps() const { return steps_; }

  /// What the device would rather read in a layout of its own.
  const std::vector<const WeightPacking*>& packings() const { return packings_; }

  /// `places` has one for each external buffer, and `packed` one for each packing, which may be empty.
  void place(std::span<const Placement> places, std::vector<Placement> packed, Memory& arena);
  /// Tells the device. This is needed only if an address has changed.
  Rebinding bind();
  void upload();
  /// The device's handle, if the function is one executable.
  void* native_handle() const;
  void launch();

  struct Timing {
    const Command* command;
    double microseconds;
    /// What the command's buffers, symbols and location belong to.
    const PreparedFunction* function;
  };
  /// Runs once, a step at a time, and gives each command that ran, in order.
  std::vector<Timing> profile();
  const std::vector<Buffer>& buffers() const { return buffers_; }
  const Tape& tape() const { return tape_; }
  const SymbolValues& symbols() const { return symbols_; }

 private:
  struct Segment;
  using Segments = std::vector<Segment>;

  /// A straight run if it has an executable, and otherwise a branch or a loop.
  struct Segment {
    std::unique_ptr<Executable> executable = {};
    std::uint32_t first_step = 0;
    Commands commands = {};
    BufferId condition = 0;
    bool loops = false;
    Segments body = {};
    Segments alternative = {};
    std::size_t first_packing = 0;
  };

  class Builder;

  static void for_each_run(Segments& segments, const std::function<void(Segment&)>& visit);
  Rebinding bind_runs(bool joined);
  std::vector<ControlStep> control_steps(const Segments& segments) const;
  template <typename Run>
  void walk(Segments& segments, const Run& run);
  bool holds(BufferId condition);

  Engine& engine_;
  const Tape& tape_;
  SymbolValues symbols_;
  std::vector<Buffer> buffers_;
  Segments segments_;
  /// All the segments as one, if they have branches or loops and the device can run those.
  std::unique_ptr<Executable> joined_;
  std::vector<Step> steps_;
  std::vector<BufferId> external_;
  /// The plan's allocations are these, and then each step's workspace.
  std::vector<BufferId> temporaries_;
  MemoryPlan memory_;
  std::vector<Placement> places_;
  std::vector<Placement> workspaces_;
  std::vector<const WeightPacking*> packings_;
  std::vector<Placement> packed_;
  bool can_fault_ = false;
  /// Neither a library of collectives nor printing can run inside a device's own branches and loops.
  bool host_steers_ = false;
};

}  // namespace tape
