#include "verify/reference/reference_composites.h"

#include <algorithm>

namespace tape::compiler {

#define TAPE_CATALOG_FILE(stem) std::vector<CompositeReference> stem##_references();
#include "composite_references.inc"
#undef TAPE_CATALOG_FILE

void evaluate_composite(const CompositeCall& call) {
  static const std::vector<CompositeReference> kReferences = [] {
    std::vector<CompositeReference> all;
#define TAPE_CATALOG_FILE(stem) std::ranges::move(stem##_references(), std::back_inserter(all));
#include "composite_references.inc"
#undef TAPE_CATALOG_FILE
    return all;
  }();
  const auto found = std::ranges::find(kReferences, call.node.name, &CompositeReference::name);
  if (found == kReferences.end()) {
    fail(ErrorCode::Internal, "the reference has no rule for {}", call.node.name);
  }
  found->evaluate(call);
}

double dot_cells(const Cell* left, const Cell* right, std::int64_t count) {
  double total = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    total += std::bit_cast<double>(left[index]) * std::bit_cast<double>(right[index]);
  }
  return total;
}

void add_scaled(Cell* to, double scale, const Cell* from, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    to[index] =
        std::bit_cast<Cell>(std::bit_cast<double>(to[index]) + scale * std::bit_cast<double>(from[index]));
  }
}

}  // namespace tape::compiler
