// A function with collectives is compiled twice, so that one rank pays nothing for them.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

bool has_collectives(const GraphFunction& function);

/// Whether it has one that is not a shared count. A loss alone does not make the ranks wait for one another.
bool joins_ranks(const GraphFunction& function);

/// Each collective becomes its value on one rank.
GraphFunction on_one_rank(const GraphFunction& function);

/// Each average and shared count becomes a sum, weighted by the ranks' samples. This adds the symbols that it
/// needs.
GraphFunction across_ranks(const GraphFunction& function, std::vector<Symbol>& symbols);

}  // namespace tape::compiler
