// Judges one tensor against another. Integers must be equal, and so must NaNs and infinities.
#pragma once

#include "schema/tape.h"

namespace tape {

/// If either part is set, each element must satisfy |actual - expected| <= atol + rtol * |expected|.
/// Otherwise the relative L2 error must be at most `l2`, and no element's error may exceed
/// 100 * `l2` (at most a quarter) of the largest expected magnitude.
struct Tolerance {
  double l2 = 0;
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
};

struct Comparison {
  bool passed = true;
  double relative_l2 = 0;
  double largest_error = 0;
  /// The expected tensor's L2 norm and largest magnitude, over its finite elements.
  double norm = 0;
  double largest = 0;
  double error_norm = 0;
  /// Says where and how the tensors differ most. Empty if they are equal.
  std::string worst = {};
};

Comparison compare(const HostTensor& actual, const HostTensor& expected, const Tolerance& tolerance);

/// The names of the tensors that differ by more than rounding can explain. `trial(n)` gives `expected` again
/// with rounding errors of its own, for n from 1. It is called only while some tensor is outside `tolerance`.
std::vector<std::string> unexplained(const NamedTensors& actual, const NamedTensors& expected,
                                     const std::function<double(const std::string&)>& tolerance,
                                     const std::function<NamedTensors(std::uint64_t)>& trial);

bool same_bytes(const HostTensor& left, const HostTensor& right);

}  // namespace tape
