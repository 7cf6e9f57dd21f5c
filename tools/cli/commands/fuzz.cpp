#include "verify/fuzz/fuzz.h"

#include <nlohmann/json.hpp>

#include "ops/selection/devices.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "verify/fuzz/random_layer.h"
#include "verify/verify.h"

namespace tape::cli {
namespace {

class FuzzRun {
 public:
  explicit FuzzRun(const Options& options) : options_(options), opened_(chosen_device(options)) {
    for (const std::string& name : kernel_names(opened_->info())) {
      reached_[name] = 0;
    }
  }

  /// The seed is also that of the inputs, so any one case can be run again alone.
  void run(const fuzz::RandomProgram& program, std::uint64_t seed) {
    Engine device(opened_->sibling(), seed);
    Engine cpu(open_checker(*opened_, 1), seed);
    register_kernels(device, options_);
    if (options_.force_collectives && program.source().find("all_reduce") != std::string::npos) {
      device.set_communicator(std::make_shared<Communicator>());
    }
    const bool tf32 = options_.tf32 && opened_->info().id != "cpu";
    const fuzz::Trial trial = fuzz::try_program(program, device, cpu, tf32);
    overflows_ += trial.outcome == fuzz::Outcome::Overflows ? 1 : 0;
    skipped_ += trial.outcome == fuzz::Outcome::NeedsF64 ? 1 : 0;
    for (const std::string& kernel : trial.kernels) {
      ++reached_[kernel];
    }
    if (trial.outcome == fuzz::Outcome::Fails) {
      const fuzz::RandomProgram small = fuzz::shrink(program, device, cpu, tf32);
      add_failure(small, seed, fuzz::try_program(small, device, cpu, tf32).problem);
    }
    if (++done_ % 1000 == 0) {
      say(fmt::format("{} of {} cases", done_, options_.cases + options_.layers));
    }
  }

  ExitCode report() const {
    if (options_.json) {
      print_json({{"device", opened_->info().id},
                  {"cases", options_.cases},
                  {"layers", options_.layers},
                  {"overflows", overflows_},
                  {"skipped", skipped_},
                  {"kernels", reached_},
                  {"failures", failures_}});
    } else {
      std::vector<Strings> rows;
      for (const auto& [kernel, count] : reached_) {
        rows.push_back({kernel, count == 0 ? "not reached" : fmt::format("in {} cases", count)});
      }
      print(fmt::format("{}{} cases, {} failed; {} overflowed, and were compared only with the CPU{}\n",
                        aligned_table(rows, "  "), done_, failures_.size(), overflows_,
                        skipped_ == 0 ? "" : fmt::format("; {} need f64, and were skipped", skipped_)));
    }
    return failures_.empty() ? kDone : kResultsDiffer;
  }

 private:
  void add_failure(const fuzz::RandomProgram& program, std::uint64_t seed, const std::string& problem) {
    const std::string flags = join(program.dimensions, "", [](const auto& entry) {
      return fmt::format(" --dim {}={}", entry.first, entry.second);
    });
    const std::string source =
        fmt::format("# tape verify fuzz.tl --device {} --seed {}{}{}\n{}", opened_->info().id, seed, flags,
                    options_.tf32 ? " --tf32" : "", program.source());
    failures_.push_back({{"seed", seed}, {"problem", problem}, {"source", source}});
    print(options_.json ? "" : fmt::format("seed {}: {}\n{}\n", seed, problem, source));
  }

  const Options& options_;
  std::unique_ptr<Device> opened_;
  std::int64_t done_ = 0;
  std::int64_t overflows_ = 0;
  std::int64_t skipped_ = 0;
  /// The cases that ran each kernel.
  std::map<std::string, std::int64_t> reached_;
  Json failures_ = Json::array();
};

}  // namespace

ExitCode fuzz_command(const Options& options) {
  FuzzRun run(options);
  for (std::int64_t number = 0; number < options.cases; ++number) {
    run.run(fuzz::random_program(options.seed + number), options.seed + number);
  }
  for (std::int64_t number = 0; number < options.layers; ++number) {
    run.run(fuzz::random_layer(options.seed + number), options.seed + number);
  }
  return run.report();
}

}  // namespace tape::cli
