#include "ops/codegen/kernel_analysis.h"

#include "ops/definitions/signatures.h"

namespace tape {
namespace {

std::uint32_t own_axes(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.opcode == Opcode::Index) {
    return 1U << instruction.immediate;
  }
  std::uint32_t axes = 0;
  if (instruction.opcode == Opcode::Load || instruction.opcode == Opcode::Store) {
    for (std::size_t axis = 0; axis < kernel.rank(); ++axis) {
      axes |= kernel.operands[instruction.immediate].shape[axis] == 1 ? 0 : 1U << axis;
    }
  }
  return axes;
}

/// The `limit` of a reduction of select(position < limit, anything, identity).
std::optional<ValueId> masked_from(const Kernel& kernel, const Instruction& reduction) {
  const Instruction& select = kernel.code[reduction.arguments[0]];
  if (select.opcode != Opcode::Select) {
    return std::nullopt;
  }
  const Instruction& test = kernel.code[select.arguments[0]];
  const Instruction identity{
      Opcode::Constant, reduction.type, {}, identity_of(reduction.opcode, reduction.type).bits};
  const Instruction position{Opcode::Index, DType::I64, {}, kernel.outer.size()};
  const bool masks = test.opcode == Opcode::Less && kernel.code[test.arguments[0]] == position &&
                     kernel.code[select.arguments[2]] == identity;
  return masks ? std::optional(test.arguments[1]) : std::nullopt;
}

std::optional<ValueId> limit_of(const Kernel& kernel, const KernelAnalysis::Pass& pass) {
  const auto has_effect = [&](ValueId value) {
    return kernel.code[value].opcode == Opcode::Store || kernel.code[value].opcode == Opcode::Check;
  };
  if (kernel.inner.size() != 1 || pass.reductions.empty() ||
      std::ranges::any_of(pass.element_values, has_effect)) {
    return std::nullopt;
  }
  const std::optional<ValueId> limit = masked_from(kernel, kernel.code[pass.reductions[0]]);
  const bool shared = std::ranges::all_of(
      pass.reductions, [&](ValueId value) { return masked_from(kernel, kernel.code[value]) == limit; });
  return shared ? limit : std::nullopt;
}

/// The `needed` element values and those that they are made of, in order, with the stores last.
std::vector<ValueId> element_values_for(const Kernel& kernel, const KernelAnalysis& analysis,
                                        std::vector<bool> needed) {
  std::vector<ValueId> values;
  for (auto value = static_cast<ValueId>(kernel.code.size()); value-- > 0;) {
    if (needed[value] && analysis.is_element(value)) {
      values.push_back(value);
      for (const ValueId argument : kernel.code[value].arguments) {
        needed[argument] = true;
      }
    }
  }
  std::ranges::reverse(values);
  std::ranges::stable_partition(values,
                                [&](ValueId value) { return kernel.code[value].opcode != Opcode::Store; });
  return values;
}

}  // namespace

KernelAnalysis::KernelAnalysis(const Kernel& kernel) : outer_rank(kernel.outer.size()) {
  const std::vector<Instruction>& code = kernel.code;
  std::vector<std::size_t> stage;
  std::vector<bool> used(code.size());
  for (const Instruction& instruction : code) {
    std::uint32_t varying = own_axes(kernel, instruction);
    std::size_t ready = 0;
    for (const ValueId argument : instruction.arguments) {
      varying |= axes[argument];
      ready = std::max(ready, stage[argument]);
      used[argument] = true;
    }
    const bool reduces = is_reduction(instruction.opcode);
    axes.push_back(reduces ? varying & ((1U << outer_rank) - 1) : varying);
    stage.push_back(reduces ? ready + 1 : ready);
  }
  passes.resize(stage.empty() ? 1 : std::ranges::max(stage) + 1);

  std::vector<std::vector<bool>> needed(passes.size(), std::vector<bool>(code.size()));
  for (ValueId value = 0; value < code.size(); ++value) {
    const Instruction& instruction = code[value];
    const bool stores = instruction.opcode == Opcode::Store;
    if (is_reduction(instruction.opcode)) {
      passes[stage[value] - 1].reductions.push_back(value);
      needed[stage[value] - 1][instruction.arguments[0]] = true;
    } else if (!is_element(value)) {
      (stores ? row_stores : passes[stage[value]].row_values).push_back(value);
    } else if (stores && accesses(kernel, Opcode::Load, kernel.operands[instruction.immediate].buffer)) {
      // A later pass may load the old value again.
      needed.back()[value] = true;
    } else if (!used[value]) {
      needed[stage[value]][value] = true;
    }
  }

  for (std::size_t pass = 0; pass < passes.size(); ++pass) {
    passes[pass].element_values = element_values_for(kernel, *this, needed[pass]);
    const std::optional<ValueId> limit = limit_of(kernel, passes[pass]);
    passes[pass].limit = limit && !is_element(*limit) ? limit : std::nullopt;
  }
}

bool accesses(const Kernel& kernel, Opcode load_or_store, BufferId buffer) {
  return std::ranges::any_of(kernel.code, [&](const Instruction& instruction) {
    return instruction.opcode == load_or_store && kernel.operands[instruction.immediate].buffer == buffer;
  });
}

bool can_fault(const Operation& operation) {
  return std::ranges::any_of(kernels_of(operation), [](const Kernel* kernel) {
    return std::ranges::find(kernel->code, Opcode::Check, &Instruction::opcode) != kernel->code.end();
  });
}

}  // namespace tape
