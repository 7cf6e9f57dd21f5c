#include "compiler/passes/pipeline.h"

#include "compiler/passes/batch_norms.h"
#include "compiler/passes/composites.h"
#include "compiler/passes/loops.h"
#include "compiler/passes/simplify.h"
#include "compiler/quantised/packed_users.h"

namespace tape::compiler {

const std::vector<Pass>& standard_passes() {
  const auto simplified = [](const GraphFunction& function) { return simplify(function); };
  static const std::vector<Pass> kPasses = {{"simplify", simplified},
                                            {"use packed matrices", use_packed_matrices},
                                            {"fold batch norms", fold_batch_norms},
                                            {"decompose", decompose},
                                            {"simplify primitives", simplified},
                                            {"trim bodies", trim_bodies}};
  return kPasses;
}

GraphFunction run_passes(GraphFunction function, std::span<const Pass> passes) {
  for (const Pass& pass : passes) {
    function = pass.run(function);
  }
  return function;
}

}  // namespace tape::compiler
