#include "ops/definitions/composites/collectives.h"

#include <algorithm>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

/// The reference runs on one rank.
void copy_inputs(const CompositeCall& call) {
  for (std::size_t index = 0; index < call.results.size(); ++index) {
    std::copy_n(call.inputs[index].cells, count_of(call.inputs[index].shape), call.results[index].cells);
  }
}

}  // namespace

std::vector<CompositeReference> collectives_references() {
  return {{kAllReduce, copy_inputs}, {kBroadcast, copy_inputs}, {kAllGather, copy_inputs}};
}

}  // namespace tape::compiler
