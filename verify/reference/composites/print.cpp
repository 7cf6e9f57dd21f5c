#include "ops/definitions/composites/print.h"

#include "verify/reference/reference_composites.h"

namespace tape::compiler {

/// The reference prints nothing.
std::vector<CompositeReference> print_references() {
  return {{kPrint, [](const CompositeCall& call) { call.results[0].cells[0] = call.inputs[0].cells[0]; }}};
}

}  // namespace tape::compiler
