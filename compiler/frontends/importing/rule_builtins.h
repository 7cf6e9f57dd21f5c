// What the rules need beyond the language: the values of tensors that give shapes, and assumptions about
// sizes.
#pragma once

#include "compiler/frontends/importing/assumptions.h"
#include "compiler/frontends/importing/shape_values.h"
#include "compiler/frontends/tl/builtins.h"

namespace tape::compiler {

/// What an import has found out so far.
struct ShapeKnowledge {
  ShapeValues values;
  Equations equations;
  /// The nodes that are the model's inputs, for messages.
  std::map<NodeId, std::string> inputs;
  /// The variables whose first values have given a shape.
  std::set<std::size_t> shaping_variables;
};

/// `knowledge` must outlive them.
std::vector<Builtin> rule_builtins(ShapeKnowledge& knowledge);

}  // namespace tape::compiler
