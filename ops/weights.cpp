#include "ops/weights.h"

#include <algorithm>

namespace tape {
namespace {

/// The tensor for `name`. Old checkpoints call a norm's weight and bias gamma and beta.
const HostTensor* find_weight(const NamedTensors& weights, const std::string& name) {
  const std::string module = name.substr(0, name.rfind('.') + 1);
  const std::string last = name.substr(module.size());
  auto found = weights.find(name);
  if (found == weights.end() && (last == "weight" || last == "bias")) {
    found = weights.find(module + (last == "bias" ? "beta" : "gamma"));
  }
  return found == weights.end() ? nullptr : &found->second;
}

/// The first part of the file's names, such as "model.", under which most of the parameters lie. There is
/// none unless it finds more than the bare names do, and than any other.
std::string wrapper_of(std::span<const Buffer> buffers, const NamedTensors& weights) {
  std::map<std::string, std::int64_t> counts;
  for (const Buffer& buffer : buffers) {
    counts[buffer.name] = buffer.parameter ? 1 : 0;
  }
  std::map<std::string, std::int64_t> votes = {{"", 0}};
  for (const auto& entry : weights) {
    const std::size_t end = entry.first.find('.') + 1;
    for (const std::size_t length : {std::size_t{0}, end}) {
      const auto known = counts.find(entry.first.substr(length));
      votes[entry.first.substr(0, length)] += known == counts.end() ? 0 : known->second;
    }
  }
  const auto best = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  return std::ranges::count(votes, best->second, [](const auto& vote) { return vote.second; }) == 1
             ? best->first
             : "";
}

}  // namespace

NamedTensors match_weights(std::span<const Buffer> buffers, const NamedTensors& weights) {
  NamedTensors matched;
  std::vector<std::string> problems;
  const std::string wrapper = wrapper_of(buffers, weights);
  for (const Buffer& buffer : buffers) {
    if (!buffer.persists() || buffer.name.empty() || weights.empty()) {
      continue;
    }
    const HostTensor* found = find_weight(weights, wrapper + buffer.name);
    found = found == nullptr ? find_weight(weights, buffer.name) : found;
    if (found == nullptr) {
      if (buffer.parameter && buffer.fill.kind != FillKind::Data) {
        problems.push_back(fmt::format("'{}' is missing{}", buffer.name,
                                       suggestion(wrapper + buffer.name, names_of(weights))));
      }
    } else if (sizes_of(found->shape()) != buffer.shape) {
      problems.push_back(fmt::format("'{}' has shape {}, but must be {}", buffer.name,
                                     to_string(found->shape()), to_string(buffer.shape)));
    } else {
      try {
        matched.emplace(buffer.name, found->converted(buffer.type));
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
