// Compares a result with the reference, and finds the compiler pass that is to blame for a difference.
#pragma once

#include "compiler/compile.h"
#include "verify/tolerances.h"
#include "vm/running/engine.h"

namespace tape {

struct SourceCheck {
  NamedTensors reference;
  /// The results that differ from it by more than rounding can explain.
  std::vector<std::string> wrong = {};
  /// Empty if the compiler is right when every float is f64, or if there was no cause to ask.
  std::string faulty_pass = {};
};

struct Source {
  compiler::Model model;
  compiler::CompileOptions options = {};
};

/// `start` has the inputs and variables that gave `actual`. An error within `tolerances` needs no explaining.
SourceCheck check_source(const Source& source, FunctionId function, const SymbolValues& symbols,
                         const NamedTensors& start, const NamedTensors& actual, const Tolerances& tolerances,
                         Engine& cpu);

}  // namespace tape
