// Each composite as the loops that define it. A file NAME.cpp in composites/ gives its references from
// `std::vector<CompositeReference> NAME_references()`, and the build finds it.
#pragma once

#include "verify/reference/reference_loops.h"

namespace tape::compiler {

struct CompositeCall {
  const Node& node;
  const SymbolValues& symbols;
  std::vector<DType> input_types;
  CellInputs inputs;
  /// All of them, the optional ones too. They start as zeros.
  std::vector<Dense<Cell>> results;
};

struct CompositeReference {
  std::string_view name;
  void (*evaluate)(const CompositeCall& call);
};

void evaluate_composite(const CompositeCall& call);

/// The last axis of a tensor of rank 4.
template <typename Item>
Item* row_at(const Dense<Item>& tensor, std::int64_t first, std::int64_t second, std::int64_t third) {
  return tensor.cells + ((first * tensor.shape[1] + second) * tensor.shape[2] + third) * tensor.shape[3];
}

/// These two are for cells that hold floats.
double dot_cells(const Cell* left, const Cell* right, std::int64_t count);
void add_scaled(Cell* to, double scale, const Cell* from, std::int64_t count);

}  // namespace tape::compiler
