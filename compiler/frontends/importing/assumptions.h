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

/// Whether left <= right, at least while no dimension of an input is 0. If it rests on that, it becomes a
/// requirement.
bool assume_at_most(Graph& graph, const Size& left, const Size& right);

/// `value` with another shape of the same rank, which is required to be equal to its own.
Value relabelled(Value value, const Sizes& shape);

/// For a dimension, each set of others that it is known to broadcast to, and never to widen.
using Yielding = std::map<SymbolId, std::set<SymbolSet>>;

class Equations {
 public:
  /// From now on a dimension that is 1 in a run broadcasts. Without this, it must equal the other size.
  void allow_stretching(Yielding known) { yielding_ = std::move(known); }
  /// What equations have shown of that. Tracing again with it gives simpler sizes.
  Yielding yielding() const { return yielding_.value_or(Yielding()); }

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
  /// The symbols that `size` is the broadcast of, or none if it is never taken to stretch.
  std::set<Size> sources_of(const Size& size) const;
  Size broadcast(Graph& graph, const Size& left, const Size& right);
  /// `back` counts axes from the last, which is 1.
  void align_axis(const std::vector<Value*>& values, std::int64_t back);
  Value widened_to(Value value, std::int64_t axis, const Size& size);
  Size joined(std::set<Size> sources);
  void note_yielding(const Size& wide, const Size& narrow);

  std::optional<Yielding> yielding_;
  std::map<Size, std::set<Size>> sources_;
  /// Each of these is 0.
  Sizes differences_;
};

}  // namespace tape::compiler
