#include "tests/ops/cuda/gpu_planning.h"

#include <set>

#include "ops/cuda/runtime/cuda_dialect.h"
#include "ops/cuda/runtime/kernel_compiler.h"
#include "ops/definitions/op_definition.h"

namespace tape::test {
namespace {

/// Puts what branches, loops and composites that are not generated hold in their place.
void add_straight(const Commands& commands, Block& block, cuda::AbsentGpu& gpu) {
  for (const Command& command : commands) {
    const auto* composite = std::get_if<Composite>(&command.operation);
    if (bodies_of(command.operation).empty() ||
        (composite != nullptr && !is_collective(*composite) && gpu.supports(*composite, block))) {
      block.commands.push_back(command);
      continue;
    }
    for (const Commands* body : bodies_of(command.operation)) {
      add_straight(*body, block, gpu);
    }
  }
}

}  // namespace

cuda::PlannedSteps plan_of(const Commands& commands, const Tape& tape, const SymbolValues& symbols,
                           const Planning& planning) {
  Block block{tape.buffers, symbols, {}};
  cuda::AbsentGpu gpu(planning.target, planning.has_library, false);
  add_straight(commands, block, gpu);
  return gpu.plan(block);
}

void add_sources(const cuda::PlannedSteps& planned, std::vector<std::string>& sources) {
  for (const auto& launcher : planned.launchers) {
    std::ranges::move(launcher->take_sources(), std::back_inserter(sources));
  }
}

std::vector<std::string> sources_of(const Tape& tape, const SymbolValues& symbols, const Planning& planning) {
  std::vector<std::string> sources;
  for (const Function& function : tape.functions) {
    if (!function.stands_for) {
      add_sources(plan_of(function.commands, tape, symbols, planning), sources);
    }
  }
  return sources;
}

/// One compilation takes them all, each in a namespace of its own, which saves reading the prelude each time.
void expect_compiles(const std::vector<std::string>& sources, int architecture) {
  std::string whole;
  for (int number = 0; const std::string& source : std::set(sources.begin(), sources.end())) {
    whole += fmt::format("namespace unit{0} {{\n#define {1} entry{0}\n{2}#undef {1}\n}}\n", number++,
                         cuda::kEntryName, source);
  }
  EXPECT_TRUE(cuda::compile_kernels({whole}, architecture, DiskCache()).at(0).starts_with("\177ELF"));
}

}  // namespace tape::test
