// Checks one function of a tape: on a device against the CPU, as a whole and a command at a time; against the
// reference, given its source; and against expected outputs.
#pragma once

#include "verify/compare.h"
#include "verify/sample_inputs.h"
#include "verify/source_check.h"
#include "verify/stepper.h"

namespace tape {

struct VerifyRequest {
  FunctionId function = 0;
  /// If empty, inputs are made from the engine's seed, with these dimensions, and afresh for each step.
  NamedTensors inputs = {};
  Dimensions dimensions = {};
  NamedTensors weights = {};
  /// Outputs or state after the first step, by name. An unnamed tensor stands for the only output.
  NamedTensors expected = {};
  /// What the tape was compiled from.
  const Source* source = nullptr;
  /// With either, results must meet them, whatever rounding could explain.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  /// 0 means three if the function writes state, and otherwise one.
  int steps = 0;
  StepperOptions stepper = {};
  WeightMatching matching = {};
};

enum class Verdict : std::uint8_t {
  Agrees,
  Drifts,  // outside the tolerance, but only by rounding that the program magnifies
  Differs,
};

struct Finding {
  int step;
  std::string tensor;
  std::string actual;
  std::string expected;
  Comparison comparison;
  Verdict verdict;
};

/// A result that rounding has moved so far that it says little, though every command is right.
struct Instability {
  Finding finding;
  /// The command that magnifies rounding most.
  Location location;
};

struct Verification {
  std::string function;
  std::vector<Finding> findings = {};
  /// Of the last step that ran. Checking stops at a step that fails.
  SteppedRun stepped = {};
  /// The first of stepped.commands that is at fault.
  std::optional<std::size_t> faulty_command = {};
  std::string faulty_pass = {};
  /// The command at fault or, if it fails only in place, the whole call.
  std::optional<RecordedCall> reproducer = {};
  std::optional<Instability> instability = {};

  bool passed() const;
};

/// The engines must hold none of the tape's tensors, and are left with none.
Verification verify(const Tape& tape, const VerifyRequest& request, Engine& device, Engine& cpu);

/// Throws if nothing was compared.
void require_findings(std::span<const Verification> verifications);

/// What to check `device` against: the CPU or, if that is the device, its plainest code on one thread.
std::unique_ptr<Device> open_checker(const Device& device, int threads = 0);

}  // namespace tape
