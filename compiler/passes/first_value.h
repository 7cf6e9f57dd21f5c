// Turns the expression that initialises a variable into the fill that a tape records.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// `value` must be computable now, or be one random draw, scaled and shifted by numbers.
Fill first_value(Value value);

}  // namespace tape::compiler
