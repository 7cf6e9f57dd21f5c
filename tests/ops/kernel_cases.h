// Cases at sizes on both sides of each limit of the kernels for sorts, scans, pooling and recurrent layers.
#pragma once

#include "tests/support/harness.h"

namespace tape::test {

struct KernelCase {
  /// The CUDA candidate that takes the composite on an H100. Empty if its fallback runs.
  std::string kernel;
  /// Floats lie in [-1, 1], and integers in [0, 100).
  std::string inputs;
  /// A list of tensors.
  std::string results;
  /// The error allowed, in units of a float result's epsilon times its largest magnitude.
  double roundings = 0;
  /// Whether the reference would take too long, so that only back ends are compared.
  bool large = false;

  compiler::Model model() const;
  static NamedTensors sample_inputs(const compiler::Model& model);
  void expect_agreement(const NamedTensors& actual, const NamedTensors& expected) const;
};

const std::vector<KernelCase>& kernel_cases();

inline std::ostream& operator<<(std::ostream& out, const KernelCase& row) {
  return out << row.inputs << ": " << row.results;
}

}  // namespace tape::test
