// Runs one call of a function on a device and on the CPU, from the same inputs and state, and compares
// its outputs and the state that it writes.
#pragma once

#include "compiler/graph/graph.h"
#include "tools/verify/compare.h"
#include "tools/verify/sample_inputs.h"

namespace tape {

struct VerifyRequest {
  FunctionId function = 0;
  /// If empty, inputs are made from the engine's seed, with these dimensions.
  NamedTensors inputs = {};
  Dimensions dimensions = {};
  NamedTensors weights = {};
  /// Outputs or state, by name. An unnamed tensor stands for the only output.
  NamedTensors expected = {};
  /// What the tape was compiled from, for a check against the reference.
  const compiler::Model* model = nullptr;
  Tolerance tolerance = {};
};

struct Finding {
  std::string tensor;
  std::string actual;
  std::string expected;
  Comparison comparison;
};

/// `cpu` and `device` must not hold the tape's tensors already, unless with the same values.
std::vector<Finding> verify(const Tape& tape, const VerifyRequest& request, Engine& device, Engine& cpu);

}  // namespace tape
