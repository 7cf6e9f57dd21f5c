#include "ops/codegen/early_stores.h"

#include <set>

namespace tape {
namespace {

/// `wanted`, and all that they are computed from, short of what lies behind the keys of `loaded`.
std::set<ValueId> needed_for(const Kernel& kernel, const KernelAnalysis& analysis,
                             std::vector<ValueId> wanted, const std::map<ValueId, ValueId>& loaded) {
  std::set<ValueId> needed;
  while (!wanted.empty()) {
    const ValueId value = wanted.back();
    wanted.pop_back();
    if (analysis.is_element(value) && needed.insert(value).second && !loaded.contains(value)) {
      wanted.insert(wanted.end(), kernel.code[value].arguments.begin(), kernel.code[value].arguments.end());
    }
  }
  return needed;
}

bool gains_from_reloading(const Kernel& kernel, std::span<const Buffer> buffers,
                          const KernelAnalysis& analysis, const Instruction& store) {
  const View& target = kernel.operands[store.immediate];
  const std::set<ValueId> sources = needed_for(kernel, analysis, store.arguments, {});
  const auto loads =
      std::ranges::count(sources, Opcode::Load, [&](ValueId value) { return kernel.code[value].opcode; });
  const bool is_plain = store.arguments.size() == 1 && buffers[target.buffer].storage != BufferClass::State &&
                        std::ranges::count(kernel.operands, target.buffer, &View::buffer) == 1 &&
                        !accesses(kernel, Opcode::Load, target.buffer);
  return is_plain && loads > 1;
}

}  // namespace

EarlyStores::EarlyStores(const Kernel& kernel, std::span<const Buffer> buffers, KernelAnalysis& analysis) {
  if (analysis.passes.size() < 2 || analysis.has_limit() || can_fault(kernel)) {
    return;
  }
  const auto is_store = [&](ValueId value) { return kernel.code[value].opcode == Opcode::Store; };
  for (const ValueId value : analysis.passes[0].element_values) {
    if (is_store(value) && gains_from_reloading(kernel, buffers, analysis, kernel.code[value])) {
      stores.emplace(kernel.code[value].arguments[0], value);
    }
  }
  for (KernelAnalysis::Pass& pass : std::span(analysis.passes).subspan(1)) {
    std::vector<ValueId> wanted;
    std::ranges::copy_if(pass.element_values, std::back_inserter(wanted), is_store);
    std::ranges::transform(pass.reductions, std::back_inserter(wanted),
                           [&](ValueId each) { return kernel.code[each].arguments[0]; });
    const std::set<ValueId> needed = needed_for(kernel, analysis, wanted, stores);
    std::erase_if(pass.element_values, [&](ValueId value) { return !needed.contains(value); });
  }
}

}  // namespace tape
