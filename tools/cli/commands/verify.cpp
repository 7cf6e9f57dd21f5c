#include <algorithm>
#include <nlohmann/json.hpp>

#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "verify/quantised/cost.h"
#include "verify/report.h"
#include "verify/ring_check.h"
#include "verify/subject.h"

namespace tape::cli {
namespace {

constexpr std::size_t kMostRows = 12;

/// A long list keeps only the rows that say most: those that differ, and then those with the largest errors.
void print_findings(const Verification& verification) {
  std::vector<Finding> findings = verification.findings;
  if (findings.size() > kMostRows) {
    std::ranges::stable_sort(findings, std::greater(), [](const Finding& each) {
      return std::pair(each.verdict, each.comparison.relative_l2);
    });
    findings.erase(findings.begin() + kMostRows, findings.end());
  }
  std::vector<Strings> rows;
  for (const Finding& each : findings) {
    rows.push_back({each.verdict == Verdict::Agrees   ? "ok"
                    : each.verdict == Verdict::Drifts ? "drifts"
                                                      : "DIFFERS",
                    verification.function, fmt::format("step {}", each.step), each.tensor,
                    each.actual + " against " + each.expected,
                    fmt::format("relative L2 {:.1e}", each.comparison.relative_l2),
                    each.verdict == Verdict::Agrees ? "" : each.comparison.worst});
  }
  print(aligned_table(rows));
  if (findings.size() < verification.findings.size()) {
    print(fmt::format("    and {} smaller differences; --json lists all\n",
                      verification.findings.size() - findings.size()));
  }
  for (const std::string& line : conclusions(verification)) {
    print(fmt::format("{}: {}\n", verification.function, line));
  }
}

void print_summary(const std::vector<Verification>& all) {
  std::size_t results = 0;
  std::size_t commands = 0;
  for (const Verification& each : all) {
    print_findings(each);
    results += each.findings.size();
    commands += each.stepped.commands.size();
  }
  const auto failed = std::ssize(all) - std::ranges::count_if(all, &Verification::passed);
  const auto unstable =
      std::ranges::find_if(all, [](const Verification& each) { return each.instability.has_value(); });
  const std::string checked =
      fmt::format("{} results{}", results, commands == 0 ? "" : fmt::format(" and {} commands", commands));
  print(failed > 0 ? fmt::format("{} of {} functions differ\n", failed, all.size())
        : unstable == all.end()
            ? fmt::format("verified: {}\n", checked)
            : fmt::format("no fault in {}, but {}\n", checked, instability_text(*unstable)));
}

void print_cost(const QuantizationCost& cost) {
  std::vector<Strings> rows = {{"weight", "encoding", "its error", "its product's"}};
  for (const WeightCost& weight : cost.weights) {
    rows.push_back({weight.name, weight.encoding, fmt::format("{:.1e}", weight.weight_error),
                    weight.product_error ? fmt::format("{:.1e}", *weight.product_error) : ""});
  }
  print(fmt::format("what quantising cost in {}, as relative L2 against the floats\n{}", cost.function,
                    aligned_table(rows, "  ")));
  for (const OutputCost& output : cost.outputs) {
    print(output.is_float ? fmt::format("  output {}: {:.1e}\n", output.name, output.error)
                          : fmt::format("  output {}: {:.1f}% of its elements differ\n", output.name,
                                        100 * output.error));
  }
}

/// Against --against, or else the source without --quantize. A tape that holds its weights keeps them.
std::optional<QuantizationCost> cost_of(const Subject& subject, const VerifyRequest& request, Options options,
                                        Engine& cpu) {
  if (options.against.empty()) {
    return subject.in_floats ? std::optional(quantization_cost(subject.tape, *subject.in_floats,
                                                               request.weights, request, cpu))
                             : std::nullopt;
  }
  options.path = options.against;
  options.quantize.clear();
  const Subject floats = Subject::read(options.path, [&] { return load_source(options, {}); });
  const bool holds_weights = std::ranges::any_of(floats.tape.buffers, [](const Buffer& buffer) {
    return buffer.parameter && buffer.fill.kind == FillKind::Data;
  });
  return quantization_cost(subject.tape, floats.tape, holds_weights ? NamedTensors() : request.weights,
                           request, cpu);
}

/// Each of --select is a buffer's label, an op, a line or a FILE:LINE.
bool is_selected(const Strings& selected, const Location& location, BufferId id) {
  const std::string place = fmt::format("/{}:{}", location.file, location.line);
  return selected.empty() || std::ranges::any_of(selected, [&](const std::string& item) {
           return item == fmt::format("b{}", id) || item == location.op || place.ends_with("/" + item) ||
                  place.ends_with(":" + item);
         });
}

NamedTensors load_expected(const Options& options) {
  NamedTensors expected = options.expected.empty()
                              ? NamedTensors()
                              : open_input(options.expected, options.csv).read_all().tensors;
  if (!options.expected.empty() && expected.empty()) {
    fail(ErrorCode::BadInput, "--expect {} holds no tensors", options.expected);
  }
  return expected;
}

void write_files(const std::vector<Verification>& all, const Options& options) {
  if (!options.report.empty()) {
    write_file(options.report, report_html(all));
  }
  NamedTensors kept;
  std::ranges::for_each(all, [&](const Verification& each) {
    kept.insert(each.stepped.kept.begin(), each.stepped.kept.end());
  });
  if (!options.dump.empty() && kept.empty()) {
    fail(ErrorCode::BadInput, "--select matches no tensor that a command writes; `tape inspect` lists them");
  }
  if (!options.dump.empty()) {
    write_tensors(options.dump, {kept});
  }
  const auto failed =
      std::ranges::find_if(all, [](const Verification& each) { return each.reproducer.has_value(); });
  if (failed != all.end() && !options.reproducer.empty()) {
    write_call(options.reproducer, *failed->reproducer);
    say(fmt::format("`tape verify {}` repeats the fault", options.reproducer));
  } else if (failed != all.end()) {
    say("--reproducer FILE saves the fault in a file that runs by itself");
  }
}

}  // namespace

ExitCode verify_command(const Options& options) {
  Subject subject = Subject::read(options.path, [&] { return load_source(options, {}); });
  if (!subject.source && options.against.empty()) {
    refuse_source_flags(options);
  }
  Weights weights = load_weights(options);
  if (subject.source) {
    // Compiling has applied the config, and reported on the weights.
    weights.matching = {.partial = options.partial};
  }
  replace_defaults(subject.tape, options);
  TableLayout layout(weights.archive.metadata, subject.tape, options);
  Engine device(chosen_device(options), options.seed);
  register_kernels(device, options);
  Engine cpu(open_checker(device.device(), options.threads), options.seed);
  VerifyRequest request{.dimensions = dimensions_of(options),
                        .weights = weights.archive.tensors,
                        .expected = load_expected(options),
                        .rtol = options.rtol,
                        .atol = options.atol,
                        .steps = options.steps,
                        .stepper = {options.tf32 && device.device().info().id != "cpu"},
                        .matching = weights.matching};
  if (!options.dump.empty()) {
    check_tensor_output(options.dump, 1);
    request.stepper.keeps = [&](const Location& location, BufferId id) {
      return is_selected(options.selected, location, id);
    };
  }
  const Deadline device_deadline(device, options.timeout);
  const Deadline cpu_deadline(cpu, options.timeout);
  std::vector<Verification> all;
  std::optional<QuantizationCost> cost;
  for (const FunctionId id :
       subject.functions(options.function, options.inputs.empty() && options.expected.empty())) {
    request.inputs = load_inputs(options.inputs, subject.tape, subject.tape.functions[id], layout);
    all.push_back(
        (options.ring ? verify_ring : verify)(subject.tape, subject.completed(request, id), device, cpu));
    all.back().stepped.values.clear();
    request.matching.report = {};
    if (all.size() == 1) {
      cost = cost_of(subject, subject.completed(request, id), options, cpu);
    }
  }
  require_findings(all);
  if (options.json) {
    Json report = report_json(all);
    if (cost) {
      report["quantization"] = cost_json(*cost);
    }
    print_json(report);
  } else {
    if (cost) {
      print_cost(*cost);
    }
    print_summary(all);
  }
  write_files(all, options);
  return std::ranges::all_of(all, &Verification::passed) ? kDone : kResultsDiffer;
}

}  // namespace tape::cli
