#include "verify/fuzz/fuzz.h"

#include <algorithm>

#include "compiler/frontends/front_end.h"
#include "verify/report.h"
#include "vm/running/explanation.h"

namespace tape::fuzz {
namespace {

/// Each has one output in place of several, an earlier value as its output, or an input in place of a line.
std::vector<RandomProgram> smaller_than(const RandomProgram& program) {
  std::vector<RandomProgram> candidates;
  for (std::size_t index = 0; index < program.definitions.size(); ++index) {
    const Definition& each = program.definitions[index];
    if (!each.code.empty() && program.outputs != std::vector{each.number}) {
      candidates.emplace_back(program).outputs = {each.number};
    }
    if (!each.code.empty() && !each.type.empty()) {
      candidates.emplace_back(program).definitions[index] = {each.number, each.type};
    }
  }
  for (std::size_t index = 0; program.outputs.size() > 2 && index < program.outputs.size(); ++index) {
    std::erase(candidates.emplace_back(program).outputs, program.outputs[index]);
  }
  std::ranges::transform(candidates, candidates.begin(), &RandomProgram::pruned);
  return candidates;
}

bool uses_f64(const Commands& commands) {
  const auto is_f64 = [](const Instruction& instruction) { return instruction.type == DType::F64; };
  return std::ranges::any_of(commands, [&](const Command& command) {
    return std::ranges::any_of(
               kernels_of(command.operation),
               [&](const Kernel* kernel) { return std::ranges::any_of(kernel->code, is_f64); }) ||
           std::ranges::any_of(bodies_of(command.operation),
                               [](const Commands* body) { return uses_f64(*body); });
  });
}

bool uses_f64(const Tape& tape) {
  return std::ranges::count(tape.buffers, DType::F64, &Buffer::type) > 0 ||
         std::ranges::any_of(tape.functions,
                             [](const Function& function) { return uses_f64(function.commands); });
}

std::set<std::string> kernels_run_by(const Tape& tape, const Dimensions& dimensions, Engine& engine) {
  SymbolValues symbols;
  for (const Symbol& symbol : tape.symbols) {
    symbols.push_back(dimensions.contains(symbol.name) ? dimensions.at(symbol.name)
                                                       : std::max<std::int64_t>(symbol.lower, 1));
  }
  std::set<std::string> names;
  for (const ExplainedCommand& each :
       explain(engine, engine.device(), tape, tape.function_named(""), symbols)) {
    std::ranges::transform(each.choices, std::inserter(names, names.end()), &KernelChoice::kernel);
  }
  names.erase("");
  return names;
}

}  // namespace

Trial try_program(const RandomProgram& program, Engine& device, Engine& cpu, bool tf32) try {
  const Source source{compiler::trace_source("fuzz.tl", program.source())};
  const Tape tape = compiler::compile(source.model);
  if (!device.device().info().has_f64 && uses_f64(tape)) {
    return {Outcome::NeedsF64};
  }
  const Verification result = verify(tape,
                                     {.function = tape.function_named(""),
                                      .dimensions = program.dimensions,
                                      .source = &source,
                                      .stepper = {tf32}},
                                     device, cpu);
  if (result.passed()) {
    return {Outcome::Agrees, "", kernels_run_by(tape, program.dimensions, device)};
  }
  if (!result.faulty_command && result.faulty_pass.empty() && result.stepped.first_overflow) {
    return {Outcome::Overflows};
  }
  std::vector<std::string> lines = conclusions(result);
  if (const auto wrong = std::ranges::find(result.findings, Verdict::Differs, &Finding::verdict);
      wrong != result.findings.end()) {
    lines.push_back(
        fmt::format("{} differs from the {}: {}", wrong->tensor, wrong->expected, wrong->comparison.worst));
  }
  return {Outcome::Fails, join(lines, "\n")};
} catch (const Error& error) {
  if (error.code() == ErrorCode::Device) {
    throw;
  }
  return Trial{Outcome::Fails, std::string("error: ") + error.what()};
}

RandomProgram shrink(RandomProgram program, Engine& device, Engine& cpu, bool tf32) {
  const auto kind_of = [&](const RandomProgram& candidate) {
    const Trial trial = try_program(candidate, device, cpu, tf32);
    return std::pair(trial.outcome, trial.problem.starts_with("error") ? trial.problem.substr(0, 12) : "");
  };
  const auto failure = kind_of(program);
  while (true) {
    const std::vector<RandomProgram> candidates = smaller_than(program);
    const auto smaller = std::ranges::find(candidates, failure, kind_of);
    if (smaller == candidates.end()) {
      return program;
    }
    program = *smaller;
  }
}

}  // namespace tape::fuzz
