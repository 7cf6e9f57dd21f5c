// Verifies random programs, and shrinks those that fail.
#pragma once

#include <set>

#include "verify/fuzz/random_program.h"
#include "vm/running/engine.h"

namespace tape::fuzz {

enum class Outcome : std::uint8_t {
  Agrees,
  /// The device agrees with the CPU, and a value outgrows its type, so the f64 reference has no say.
  Overflows,
  NeedsF64,  // and the device has none, so it was not run
  Fails,
};

struct Trial {
  Outcome outcome;
  /// What is wrong, for a failure.
  std::string problem = {};
  /// Those of the device's registry that the program ran.
  std::set<std::string> kernels = {};
};

/// `tf32` says whether the device may use that type.
Trial try_program(const RandomProgram& program, Engine& device, Engine& cpu, bool tf32 = false);

/// A program with as few lines as it can find that still fails.
RandomProgram shrink(RandomProgram program, Engine& device, Engine& cpu, bool tf32 = false);

}  // namespace tape::fuzz
