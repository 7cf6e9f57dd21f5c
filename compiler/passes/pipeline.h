// The passes that take a traced function to primitives, in order.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

struct Pass {
  std::string name;
  std::function<GraphFunction(const GraphFunction&)> run;
};

const std::vector<Pass>& standard_passes();

GraphFunction run_passes(GraphFunction function, std::span<const Pass> passes = standard_passes());

}  // namespace tape::compiler
