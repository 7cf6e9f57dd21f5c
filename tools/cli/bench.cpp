#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/program.h"

namespace tape::cli {
namespace {

constexpr int kBatches = 15;
constexpr double kBatchMicroseconds = 40'000;
constexpr std::int64_t kLeastSteps = 3;

template <typename Work>
double microseconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

double microseconds_a_step(Engine& engine, Plan& plan, std::int64_t steps) {
  return microseconds_of([&] {
           for (std::int64_t step = 0; step < steps; ++step) {
             plan.launch();
           }
           engine.synchronize();
         }) /
         static_cast<double>(steps);
}

/// The bytes of the inputs, outputs, weights and state that a step uses, each counted once.
Bytes external_bytes(const Tape& tape, const Plan& plan) {
  Bytes total = 0;
  for (const BufferId id : plan.prepared().external_buffers()) {
    total += bytes_of(tape.buffers[id].type, evaluate(tape.buffers[id].shape, plan.symbols()));
  }
  return total;
}

}  // namespace

ExitCode bench_command(const Options& options) {
  const Tape tape = load_tape(options);
  const FunctionId function = tape.function_named(options.function);
  const SymbolValues symbols = choose_symbols(tape, dimensions_of(options));
  Engine engine(chosen_device(options), options.seed);
  register_kernels(engine, options);
  const TensorArchive weights = load_weights(options);
  TableLayout layout(weights.metadata, options.columns);
  Program program(engine, tape, weights.tensors);
  if (options.inputs.empty()) {
    write_sample_inputs(engine, tape, function, symbols);
  } else {
    program.write_inputs(function, load_inputs(options.inputs, tape, tape.functions[function], layout));
  }
  std::shared_ptr<Plan> plan;
  const double prepare = microseconds_of([&] { plan = program.prepare(function); });
  const double first = microseconds_a_step(engine, *plan, 1);
  const double rough = std::max(microseconds_a_step(engine, *plan, kLeastSteps), 0.1);
  const std::int64_t steps = std::max(kLeastSteps, static_cast<std::int64_t>(kBatchMicroseconds / rough));
  std::vector<double> samples(kBatches);
  std::ranges::generate(samples, [&] { return microseconds_a_step(engine, *plan, steps); });
  std::vector<double> sorted = samples;
  std::ranges::sort(sorted);

  const DeviceInfo& device = engine.device().info();
  Json dimensions = Json::object();
  std::string sizes;
  for (SymbolId id = 0; id < symbols.size(); ++id) {
    if (plan->symbols()[id] != kUnbound) {
      dimensions[tape.symbols[id].name] = plan->symbols()[id];
      sizes += fmt::format(", {} = {}", tape.symbols[id].name, plan->symbols()[id]);
    }
  }
  if (options.json) {
    print_json({{"function", tape.functions[function].name},
                {"device", device.id},
                {"device_name", device.name},
                {"dimensions", dimensions},
                {"tf32", options.tf32},
                {"median_us", sorted[kBatches / 2]},
                {"samples_us", samples},
                {"steps_per_sample", steps},
                {"prepare_us", prepare},
                {"first_step_us", first},
                {"tensor_bytes", external_bytes(tape, *plan)},
                {"arena_bytes", plan->prepared().arena_bytes()}});
  } else {
    print(fmt::format(
        "{} on {} ({}){}\n  median {:.2f} us a step, from {:.2f} to {:.2f}, over {} batches of {} steps\n"
        "  prepare {:.1f} ms, first step {:.1f} ms\n",
        tape.functions[function].name, device.id, device.name, sizes, sorted[kBatches / 2], sorted.front(),
        sorted.back(), kBatches, steps, prepare / 1000, first / 1000));
  }
  return kDone;
}

}  // namespace tape::cli
