// ONNX compares sizes when a model runs, and Tape when it compiles. What a model takes for granted about its
// dynamic dimensions therefore becomes a requirement, which each run checks.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// Values for some symbols, in terms of the others.
using Substitutions = std::map<SymbolId, Size>;

Size substituted(const Size& size, const Substitutions& substitutions);

/// Its value when the dimensions are of middling sizes, and all differ.
std::int64_t typical_value(const Size& size);

/// Like known_at_most(), but it also knows how far a division can round.
bool proved_at_most(const Size& left, const Size& right);

/// Whether left <= right, at least while no dimension is 0. If it rests on that, it becomes a requirement.
bool assume_at_most(Graph& graph, const Size& left, const Size& right);

/// `value` with another shape of the same rank, which is required to be equal to its own.
Value relabelled(Value value, const Sizes& shape);

class Equations {
 public:
  /// Requires two sizes to be equal, and gives the simpler. Throws if they never are.
  Size equate(Graph& graph, const Size& left, const Size& right);

  /// These are like the builder's, but take sizes that may be equal to be so.
  Value fit(Value value, const Sizes& shape);
  Value reshape(Value value, Sizes shape);
  /// The values with sizes that broadcast together, apart from their last `spared` axes.
  Values align(Values values, std::int64_t spared);

  /// Adds each symbol that an equation gives in terms of the others, and says whether there was one.
  bool solve(Substitutions& substitutions) const;
  /// The symbols that must not exceed a number, as when a slice of a table has to be as long as an input.
  std::map<SymbolId, std::int64_t> limits() const;

 private:
  /// Each of these is 0.
  Sizes differences_;
};

}  // namespace tape::compiler
