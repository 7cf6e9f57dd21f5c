#include <nlohmann/json.hpp>

#include "bindings/c/sources.h"
#include "ops/selection/devices.h"
#include "verify/quantised/cost.h"
#include "verify/report.h"
#include "verify/subject.h"

using namespace tape;
using namespace tape::api;

namespace {

/// `cost` is set for a source that is to be quantised.
std::vector<Verification> verify_all(const char* path, const tape_verify_options& options,
                                     std::optional<QuantizationCost>& cost) {
  const Subject subject = Subject::read(path, [&] { return source_from(path, options.source); });
  Engine device(open_device(options.device == nullptr ? "auto" : options.device, {.tf32 = options.tf32 != 0}),
                options.seed);
  Engine cpu(open_checker(device.device()), options.seed);
  const auto if_set = [](double tolerance) {
    return tolerance > 0 ? std::optional(tolerance) : std::nullopt;
  };
  VerifyRequest request{.inputs = archive_from(options.inputs).tensors,
                        .dimensions = parse_dimensions(strings_from(options.dimensions), "a dimension"),
                        .weights = archive_from(options.weights).tensors,
                        .expected = archive_from(options.expected).tensors,
                        .rtol = if_set(options.rtol),
                        .atol = if_set(options.atol),
                        .steps = options.steps,
                        .stepper = {options.tf32 != 0 && device.device().info().id != "cpu"}};
  request.matching = {
      subject.source || options.weights == nullptr ? "" : model_config(options.weights, request.weights),
      options.partial != 0};
  std::vector<Verification> all;
  for (const FunctionId id : subject.functions(options.function == nullptr ? "" : options.function,
                                               request.inputs.empty() && request.expected.empty())) {
    all.push_back(verify(subject.tape, subject.completed(request, id), device, cpu));
    if (subject.in_floats && !cost) {
      const NamedTensors& weights =
          request.weights.empty() ? subject.source->options.weights : request.weights;
      cost =
          quantization_cost(subject.tape, *subject.in_floats, weights, subject.completed(request, id), cpu);
    }
  }
  require_findings(all);
  return all;
}

}  // namespace

tape_status tape_verify(const char* path, const tape_verify_options* options, int32_t* passed,
                        tape_writer writer, void* context) {
  clear(passed);
  return guarded([&] {
    required(passed, "passed");
    const tape_verify_options chosen = options_from(options);
    std::optional<QuantizationCost> cost;
    const std::vector<Verification> all = verify_all(required(path, "path"), chosen, cost);
    if (chosen.html_report != nullptr) {
      write_file(chosen.html_report, report_html(all));
    }
    const auto failed =
        std::ranges::find_if(all, [](const Verification& each) { return each.reproducer.has_value(); });
    if (chosen.reproducer != nullptr && failed != all.end()) {
      write_call(chosen.reproducer, *failed->reproducer);
    }
    nlohmann::ordered_json report = report_json(all);
    if (cost) {
      report["quantization"] = cost_json(*cost);
    }
    const std::string json = report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    if (writer != nullptr && writer(context, json.data(), json.size()) != 0) {
      fail(ErrorCode::Cancelled, "the writer stopped the call");
    }
    *passed = std::ranges::all_of(all, &Verification::passed) ? 1 : 0;
  });
}
