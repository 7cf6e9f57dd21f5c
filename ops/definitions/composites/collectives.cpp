#include "ops/definitions/composites/collectives.h"

#include <algorithm>

namespace tape {
namespace {

int root_attribute(const Attributes& attributes) {
  const std::int64_t root = attributes.integer("root");
  if (root < 0 || root > std::numeric_limits<int>::max()) {
    fail(ErrorCode::BadInput, "the root is a rank, not {}", root);
  }
  return static_cast<int>(root);
}

OpResults all_reduce_results(const TensorTypes& inputs, const Attributes& /*attributes*/) {
  const auto suits = [&](const TensorType& each) {
    return each.type == inputs[0].type && bytes_of(each.type) >= 4;
  };
  if (inputs.empty() || !std::ranges::all_of(inputs, suits)) {
    fail(ErrorCode::BadInput, "it sums tensors of one type of 32 or 64 bits, not ({})", to_string(inputs));
  }
  return {inputs};
}

OpResults broadcast_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 1);
  root_attribute(attributes);
  return {inputs};
}

OpResults all_gather_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 1);
  TensorType result = inputs[0];
  if (result.shape.size() >= kMaxRank) {
    fail(ErrorCode::BadInput, "{} has no room for another axis", to_string(inputs));
  }
  result.shape.insert(result.shape.begin(), attributes.size("ranks"));
  return {{result}};
}

}  // namespace

CollectiveSettings CollectiveSettings::of(const Composite& collective) {
  if (collective.name == kBroadcast) {
    return {Kind::Broadcast, root_attribute(collective.attributes)};
  }
  return {collective.name == kAllGather ? Kind::AllGather : Kind::AllReduce};
}

std::vector<OpDefinition> collectives_definitions() {
  return {{.name = kAllReduce, .attributes = {}, .results = all_reduce_results, .collective = true},
          {.name = kBroadcast, .attributes = {"root"}, .results = broadcast_results, .collective = true},
          {.name = kAllGather, .attributes = {"ranks"}, .results = all_gather_results, .collective = true}};
}

}  // namespace tape
