#include "verify/fuzz/fuzz.h"

#include <nlohmann/json.hpp>

#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "verify/verify.h"

namespace tape::cli {

/// Case n has the seed --seed + n, for its program and its inputs, so any one can be run again alone.
ExitCode fuzz_command(const Options& options) {
  const std::unique_ptr<Device> opened = chosen_device(options);
  Json failures = Json::array();
  std::int64_t overflows = 0;
  std::int64_t skipped = 0;
  for (std::int64_t number = 0; number < options.cases; ++number) {
    const std::uint64_t seed = options.seed + number;
    Engine device(opened->sibling(), seed);
    Engine cpu(open_checker(*opened, 1), seed);
    const fuzz::RandomProgram program = fuzz::random_program(seed);
    const fuzz::Outcome outcome = fuzz::try_program(program, device, cpu).outcome;
    overflows += outcome == fuzz::Outcome::Overflows ? 1 : 0;
    skipped += outcome == fuzz::Outcome::NeedsF64 ? 1 : 0;
    if (outcome == fuzz::Outcome::Fails) {
      const fuzz::RandomProgram small = fuzz::shrink(program, device, cpu);
      const std::string problem = fuzz::try_program(small, device, cpu).problem;
      const std::string flags = join(small.dimensions, "", [](const auto& entry) {
        return fmt::format(" --dim {}={}", entry.first, entry.second);
      });
      const std::string source = fmt::format("# tape verify fuzz.tl --device {} --seed {}{}\n{}",
                                             opened->info().id, seed, flags, small.source());
      failures.push_back({{"seed", seed}, {"problem", problem}, {"source", source}});
      print(options.json ? "" : fmt::format("seed {}: {}\n{}\n", seed, problem, source));
    }
    if (number % 1000 == 999) {
      say(fmt::format("{} of {} cases", number + 1, options.cases));
    }
  }
  if (options.json) {
    print_json({{"device", opened->info().id},
                {"cases", options.cases},
                {"overflows", overflows},
                {"skipped", skipped},
                {"failures", failures}});
  } else {
    print(fmt::format("{} cases, {} failed; {} overflowed, and were compared only with the CPU{}\n",
                      options.cases, failures.size(), overflows,
                      skipped == 0 ? "" : fmt::format("; {} need f64, and were skipped", skipped)));
  }
  return failures.empty() ? kDone : kResultsDiffer;
}

}  // namespace tape::cli
