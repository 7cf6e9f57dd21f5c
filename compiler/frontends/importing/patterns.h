// Recognises the layers that exporters spell out as simpler ops. A match is on the graph's nodes, so it does
// not depend on an exporter's choice or order of ops, and what differs in any constant or axis is left as it
// is.
#pragma once

#include "compiler/frontends/tl/object.h"

namespace tape::compiler {

/// A call of one of the functions that the rules see.
struct RecoveredLayer {
  const char* function;
  Objects arguments;
};

/// The attention, layer norm, RMS norm or GELU that `value` is the result of, if any.
std::optional<RecoveredLayer> recover_layer(Value value);

}  // namespace tape::compiler
