#include "ops/definitions/composites/print.h"

#include "compiler/composites/rules.h"

namespace tape::compiler {

std::vector<CompositeRules> print_rules() {
  return {{.name = kPrint,
           .decompose = [](const Node& /*node*/, const Values& inputs) { return Values{inputs[0]}; }}};
}

}  // namespace tape::compiler
