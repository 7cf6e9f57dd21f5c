// Verifies random programs, and shrinks those that fail.
#pragma once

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
};

Trial try_program(const RandomProgram& program, Engine& device, Engine& cpu);

/// A program with as few lines as it can find that still fails.
RandomProgram shrink(RandomProgram program, Engine& device, Engine& cpu);

}  // namespace tape::fuzz
