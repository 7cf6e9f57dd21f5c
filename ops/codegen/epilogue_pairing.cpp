#include "ops/codegen/epilogue_pairing.h"

#include "ops/codegen/dependencies.h"
#include "ops/codegen/kernel_analysis.h"

namespace tape {

const View* first_result_of(const Operation& operation) {
  if (const auto* matmul = std::get_if<Matmul>(&operation)) {
    return &matmul->product;
  }
  const auto* composite = std::get_if<Composite>(&operation);
  return composite != nullptr && !composite->outputs.empty() ? composite->outputs.data() : nullptr;
}

std::optional<std::size_t> consumer_of(std::span<const Command> commands, std::size_t index,
                                       const std::vector<bool>& gone) {
  // Enough for the commands that make an epilogue's other operands, and little enough to keep the search
  // linear.
  constexpr std::size_t kReach = 8;
  const View* result = first_result_of(commands[index].operation);
  const std::size_t end = result != nullptr ? std::min(commands.size(), index + kReach) : 0;
  for (std::size_t later = index + 1; later < end; ++later) {
    if ((gone.empty() || !gone[later]) && conflict(commands[index].accesses, commands[later].accesses)) {
      const auto* kernel = std::get_if<Kernel>(&commands[later].operation);
      return kernel != nullptr && accesses(*kernel, Opcode::Load, result->buffer) ? std::optional(later)
                                                                                  : std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace tape
