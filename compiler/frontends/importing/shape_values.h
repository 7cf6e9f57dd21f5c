// Works out small tensors when compiling. Their elements may be expressions of the symbols, so the arithmetic
// that an exporter does on shapes folds into sizes.
#pragma once

#include <set>

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// An element that depends on symbols. Only a float has a denominator other than 1, and a bool is 0 or 1.
struct Fraction {
  Size numerator;
  std::int64_t denominator = 1;
};

using KnownElement = std::variant<Scalar, Fraction>;

struct KnownTensor {
  std::vector<KnownElement> elements;
  /// The variables whose first values it rests on.
  std::set<std::size_t> variables = {};
};

class ShapeValues {
 public:
  /// Lets results rest on a variable's first value.
  void add_variable(std::size_t variable, HostTensor first) {
    variables_.emplace(variable, std::move(first));
  }

  /// Nothing if it depends on what a run is given, or is too large or too intricate.
  const std::optional<KnownTensor>& of(Value value);

 private:
  std::optional<KnownTensor> compute(Value value) const;

  std::map<std::size_t, HostTensor> variables_;
  std::map<NodeId, std::optional<KnownTensor>> known_;
};

}  // namespace tape::compiler
