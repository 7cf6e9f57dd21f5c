#include "ops/weights.h"

namespace tape {

NamedTensors match_weights(std::span<const Buffer> buffers, const NamedTensors& weights) {
  NamedTensors matched;
  std::vector<std::string> problems;
  for (const Buffer& buffer : buffers) {
    if (!buffer.persists() || buffer.name.empty() || weights.empty()) {
      continue;
    }
    const auto found = weights.find(buffer.name);
    if (found == weights.end()) {
      if (buffer.parameter && buffer.fill.kind != FillKind::Data) {
        problems.push_back(
            fmt::format("'{}' is missing{}", buffer.name, suggestion(buffer.name, names_of(weights))));
      }
    } else if (sizes_of(found->second.shape()) != buffer.shape) {
      problems.push_back(fmt::format("'{}' has shape {}, but must be {}", buffer.name,
                                     to_string(found->second.shape()), to_string(buffer.shape)));
    } else {
      try {
        matched.emplace(buffer.name, found->second.converted(buffer.type));
      } catch (const Error& error) {
        problems.push_back(fmt::format("'{}': {}", buffer.name, error.what()));
      }
    }
  }
  if (!problems.empty()) {
    fail(ErrorCode::BadInput, "the weights do not fit the model:\n  {}", join(problems, "\n  "));
  }
  return matched;
}

}  // namespace tape
