// What a program that trains needs once its exported functions have been traced.
#pragma once

#include "compiler/frontends/tl/interpreter.h"

namespace tape::compiler {

/// If there is a `train_step`, adds the function kRatesFunction, for `tape train` to log.
void add_rates_function(Interpreter& interpreter, Tracer& tracer);

/// Throws if a function multiplies by the weight of an adapted layer without calling that layer, since the
/// adapter would then have no effect.
void check_adapters_apply(const Model& model);

}  // namespace tape::compiler
