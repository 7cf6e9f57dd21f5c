// The relative L2 error that each result of a function may have, from the narrowest float on the way to it.
#pragma once

#include "schema/tape.h"

namespace tape {

class Tolerances {
 public:
  /// With `repeats`, state carries its precision from each call to the next, as in a ring.
  Tolerances(const Tape& tape, FunctionId function, bool tf32, bool repeats = false);

  /// For an output, a weight or state.
  double l2_of(const std::string& name) const;

 private:
  std::map<std::string, double> epsilons_;
};

}  // namespace tape
