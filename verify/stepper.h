// Runs a function one command at a time. Each command runs on the device, then on the CPU from the device's
// own inputs, which gives the command's own error, and on the CPU from the CPU's inputs, which gives the
// total.
#pragma once

#include "verify/isolate.h"
#include "vm/running/recording.h"

namespace tape {

struct CommandCheck {
  Location location;
  /// "matmul (f32[4, 8], f32[8, 2]) -> (f32[4, 2])".
  std::string description;
  /// Relative L2 errors. `inherited` is the largest in what it reads.
  double own = 0;
  double inherited = 0;
  double total = 0;
  /// How its own result is wrong, or nothing if rounding explains it.
  std::string fault = {};
  /// Against the same command in f64, if StepperOptions::measures_rounding is set.
  double rounding = 0;
};

struct StepperOptions {
  bool tf32 = false;
  /// Whether to keep what this command writes to this buffer.
  std::function<bool(const Location&, BufferId)> keeps = {};
  bool measures_rounding = false;
  /// Called after each command, with the device's values.
  std::function<void(const Command&, const BufferValues&)> observes = {};
};

struct SteppedRun {
  std::vector<CommandCheck> commands;
  /// The first command at fault, alone.
  std::optional<RecordedCall> reproducer;
  /// The first commands whose results have a NaN, and an infinity, that their inputs do not account for.
  std::optional<std::size_t> first_nan;
  std::optional<std::size_t> first_overflow;
  NamedTensors kept;
  /// The device's outputs and state at the end.
  BufferValues values;
  /// After each of the function's own commands: a hash of each buffer that it wrote, and the count of
  /// `commands`.
  std::vector<std::map<BufferId, std::size_t>> hashes;
  std::vector<std::size_t> ends;
};

std::size_t hash_of(const HostTensor& tensor);

/// `start` has every input, constant and state.
SteppedRun step_through(const Tape& tape, FunctionId function, const SymbolValues& symbols,
                        const BufferValues& start, Engine& device, Engine& cpu,
                        const StepperOptions& options);

}  // namespace tape
