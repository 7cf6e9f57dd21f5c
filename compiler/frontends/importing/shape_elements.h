// Takes a small tensor apart into scalars. Of a shape such as [batch, count, -1], in which only a run knows
// the count, the other two are then still known when compiling.
#pragma once

#include "compiler/frontends/importing/shape_values.h"

namespace tape::compiler {

/// One scalar for each element, each made only of what that element depends on. The shape must be static.
Values scalars_of(Value value, ShapeValues& known);

}  // namespace tape::compiler
