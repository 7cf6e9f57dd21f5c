#include <algorithm>

#include "ops/definitions/op_definition.h"
#include "vm/validation/validator.h"

namespace tape {
namespace {

/// A kernel trusts its shapes, so each view must be what the inputs and attributes imply.
void check_against_definition(const Composite& composite, const OpDefinition& definition, const Tape& tape) {
  TensorTypes wanted = results_of(composite, definition, tape.buffers).types;
  TensorTypes given;
  for (const View& view : composite.outputs) {
    given.push_back({tape.buffers[view.buffer].type, view.shape});
  }
  wanted.resize(std::clamp(given.size(), wanted.size() - definition.optional_results, wanted.size()));
  if (given != wanted) {
    fail(ErrorCode::BadTape, "it gives ({}), not ({})", to_string(wanted), to_string(given));
  }
  // A collective cannot fall back, since its fallback knows nothing of the other ranks.
  if (definition.collective && !has_layout(composite, definition)) {
    fail(ErrorCode::BadTape, "its views must be dense");
  }
}

}  // namespace

void validate_composite(const Composite& composite, const Tape& tape) {
  if (composite.name.empty() || composite.outputs.empty()) {
    fail(ErrorCode::BadTape, "a composite needs a name and an output");
  }
  if (const OpDefinition* definition = find_definition(composite)) {
    with_context(composite.name, [&] { check_against_definition(composite, *definition, tape); });
  } else if (is_collective(composite)) {
    fail(ErrorCode::BadTape, "{} has an unknown attribute; a newer Tape may read it", composite.name);
  }
  std::map<BufferId, int> views;
  for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
    std::ranges::for_each(*list, [&](const View& view) { ++views[view.buffer]; });
  }
  for (const View& output : composite.outputs) {
    if (tape.buffers[output.buffer].storage == BufferClass::State || views[output.buffer] > 1) {
      fail(ErrorCode::BadTape, "an output must not be state, or share another view's buffer");
    }
  }
}

}  // namespace tape
