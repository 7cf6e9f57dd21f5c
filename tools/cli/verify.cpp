#include "tools/verify/verify.h"

#include <nlohmann/json.hpp>

#include "ops/devices.h"
#include "schema/tape_file.h"
#include "schema/tensor_files/tensor_file.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/validator.h"

namespace tape::cli {
namespace {

class Report {
 public:
  void add(const std::string& function, const Finding& finding) {
    const Comparison& result = finding.comparison;
    failures_ += result.passed ? 0 : 1;
    rows_.push_back({result.passed ? "ok" : "DIFFERS", function, finding.tensor,
                     finding.actual + " against " + finding.expected,
                     fmt::format("relative L2 {:.1e}", result.relative_l2),
                     result.passed ? "" : result.worst});
    checks_.push_back({{"function", function},
                       {"tensor", finding.tensor},
                       {"actual", finding.actual},
                       {"expected", finding.expected},
                       {"passed", result.passed},
                       {"relative_l2", result.relative_l2},
                       {"largest_error", result.largest_error},
                       {"worst", result.worst}});
  }

  ExitCode finish(bool as_json) const {
    if (as_json) {
      print_json({{"passed", failures_ == 0}, {"checks", checks_}});
    } else {
      print(aligned_table(rows_));
      print(failures_ == 0 ? fmt::format("verified: all {} checks agree\n", rows_.size())
                           : fmt::format("{} of {} checks differ\n", failures_, rows_.size()));
    }
    return failures_ == 0 ? kDone : kResultsDiffer;
  }

 private:
  std::vector<Strings> rows_;
  Json checks_ = Json::array();
  int failures_ = 0;
};

void clear(TensorStore& store) {
  while (!store.tensors().empty()) {
    store.erase(std::string(store.tensors().begin()->first));
  }
}

}  // namespace

ExitCode verify_command(const Options& options) {
  const bool is_source = !options.path.ends_with(".tape") && !looks_like_tape(read_file(options.path).bytes);
  if (!is_source && !(options.settings.empty() && options.constants.empty() && options.config.empty())) {
    fail(ErrorCode::BadInput, "--set, --const and --config apply to a source, and {} is a tape",
         options.path);
  }
  const compiler::Model model = is_source ? load_source(options, {}) : compiler::Model();
  const Tape tape = is_source ? compiler::compile(model, compile_options(options)) : load_tape(options);
  validate(tape);
  VerifyRequest request{
      .dimensions = dimensions_of(options),
      .weights = is_source ? NamedTensors() : load_weights(options).tensors,
      .expected = options.expected.empty() ? NamedTensors() : read_tensors(options.expected).tensors,
      .model = is_source ? &model : nullptr};
  const bool all_functions = options.function.empty() && options.inputs.empty() && options.expected.empty();
  const std::vector<FunctionId> functions =
      all_functions ? tape.exported_functions() : std::vector{tape.function_named(options.function)};

  Engine device(chosen_device(options), options.seed);
  register_kernels(device, options);
  // With no other device, the CPU's widest code on all threads is checked against its plainest on one.
  const bool only_cpu = device.device().info().id == "cpu";
  Engine cpu(open_device("cpu", only_cpu ? DeviceOptions{.threads = 1, .wide_vectors = false}
                                         : device_options(options)),
             options.seed);
  request.tolerance = {default_l2_tolerance(tape, options.tf32 && !only_cpu), options.rtol, options.atol};
  Report report;
  for (const FunctionId id : functions) {
    request.function = id;
    const Function& function = tape.functions[request.function];
    TableLayout layout(load_weights(options).metadata, options.columns);
    request.inputs = load_inputs(options.inputs, tape, function, layout);
    for (const Finding& finding : verify(tape, request, device, cpu)) {
      report.add(function.name, finding);
    }
    clear(device.store());
    clear(cpu.store());
  }
  return report.finish(options.json);
}

}  // namespace tape::cli
