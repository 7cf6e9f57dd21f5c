#include "compiler/composites/rules.h"

#include <algorithm>

namespace tape::compiler {

#define TAPE_CATALOG_FILE(stem) std::vector<CompositeRules> stem##_rules();
#include "composite_rules.inc"
#undef TAPE_CATALOG_FILE

const CompositeRules& rules_of(std::string_view name) {
  static const std::vector<CompositeRules> kRules = [] {
    std::vector<CompositeRules> all;
#define TAPE_CATALOG_FILE(stem) std::ranges::move(stem##_rules(), std::back_inserter(all));
#include "composite_rules.inc"
#undef TAPE_CATALOG_FILE
    return all;
  }();
  const auto found = std::ranges::find(kRules, name, &CompositeRules::name);
  if (found == kRules.end()) {
    fail(ErrorCode::BadInput, "there is no composite {}", quote(name));
  }
  return *found;
}

Values build_composite(std::string_view name, Values inputs, const Attributes& attributes) {
  const CompositeRules& rules = rules_of(name);
  return rules.build != nullptr ? rules.build(rules.name, std::move(inputs), attributes)
                                : composite(rules.name, inputs, attributes);
}

Values decomposed_composite(const Node& node, const Values& inputs) {
  Values results = rules_of(node.name).decompose(node, inputs);
  results.erase(results.begin() + std::ssize(node.results), results.end());
  std::ranges::transform(results, node.results, results.begin(),
                         [](Value result, const TensorType& wanted) { return cast(result, wanted.type); });
  return results;
}

}  // namespace tape::compiler
