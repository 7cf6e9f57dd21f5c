// Traces an exported function: makes its inputs, runs its body, and checks its outputs.
#pragma once

#include "compiler/frontends/tl/interpreter.h"

namespace tape::compiler {

/// Inputs named in `constant_inputs` take those values, and leave the signature.
GraphFunction trace_export(Interpreter& interpreter, Tracer& tracer, const Closure& exported,
                           const NamedTensors& constant_inputs);

}  // namespace tape::compiler
