#include "tools/cli/loading.h"

#include <algorithm>

#include "base/tensor_files/tensor_file.h"
#include "compiler/frontends/front_end.h"
#include "compiler/frontends/onnx/entry_points.h"
#include "ops/monitored_device.h"
#include "ops/selection/devices.h"
#include "schema/tape_file.h"
#include "tools/cli/inputs.h"
#include "tools/cli/output.h"
#include "vm/planning/symbols.h"
#include "vm/validation/validator.h"

namespace tape::cli {
namespace {

bool is_disabled(const Options& options, std::string_view feature) {
  return std::ranges::count(options.disabled, feature) > 0;
}

}  // namespace

DeviceOptions device_options(const Options& options) {
  return {.threads = options.threads,
          .tf32 = options.tf32,
          .graphs = !is_disabled(options, "graphs"),
          .cudnn = !is_disabled(options, "cudnn")};
}

std::unique_ptr<Device> chosen_device(const Options& options) {
  std::unique_ptr<Device> device = open_device(options.device, device_options(options));
  if (options.device == "auto") {
    say(fmt::format("device: {} ({})", device->info().id, device->info().name));
  }
  return options.trace
             ? with_tracing(std::move(device), [](const std::string& line) { say("trace: " + line); })
             : std::move(device);
}

Tape load_tape(const Options& options) {
  Tape tape = read_tape(options.path);
  with_context(options.path, [&] { validate(tape); });
  const NamedTensors defaults = load_defaults(options.inputs, tape);
  for (Buffer& buffer : tape.buffers) {
    if (defaults.contains(buffer.name)) {
      buffer.fill.data = defaults.at(buffer.name);
      buffer.fill.checksum.reset();
    }
  }
  if (is_disabled(options, "fusion")) {
    say("note: fusion is decided when compiling, so --disable fusion does not change a tape");
  }
  return tape;
}

compiler::Model load_source(const Options& options, const Dimensions& bounds) {
  compiler::SourceOptions source{parse_assignments(options.settings, "--set"), options.config, bounds};
  if (!options.config.empty() && !options.config.starts_with('{')) {
    source.config = model_config(options.config);
    source.config =
        source.config.empty() ? std::string(read_file(options.config).text()) + "\n" : source.config;
  } else if (options.config.empty()) {
    source.config = model_config(options.weights);
  }
  for (const auto& [name, path] : parse_assignments(options.constants, "--const")) {
    source.constant_inputs.emplace(name, tensor_named(read_input_file(path), name, path));
  }
  const SharedBytes file = read_file(options.path);
  if (looks_like_tape(file.bytes)) {
    fail(ErrorCode::BadInput, "{} is already a tape", options.path);
  }
  return compiler::trace_file(options.path, file, source);
}

compiler::CompileOptions compile_options(const Options& options) {
  return {!is_disabled(options, "fusion"), load_weights(options).tensors, !options.no_weights};
}

TensorArchive load_weights(const Options& options) {
  if (options.weights.empty()) {
    return {};
  }
  TensorArchive weights = read_tensors(options.weights);
  if (weights.tensors.empty() || weights.tensors.contains("")) {
    fail(ErrorCode::BadInput, "{} has no named tensors, so it cannot give weights", options.weights);
  }
  return weights;
}

Dimensions dimensions_of(const Options& options) { return parse_dimensions(options.dimensions, "--dim"); }

SymbolValues inspected_sizes(const Tape& tape, const Options& options) {
  Dimensions chosen = dimensions_of(options);
  for (const Symbol& symbol : tape.symbols) {
    if (symbol.upper >= compiler::kDefaultOnnxBound) {
      chosen.emplace(symbol.name, std::max<std::int64_t>(symbol.lower, 1));
    }
  }
  return choose_symbols(tape, chosen, kAtTheBound);
}

void register_kernels(Engine& engine, const Options& options) {
  for (const auto& [name, path] : parse_assignments(options.kernels, "--kernel")) {
    const SharedBytes code = read_file(path);
    const ModuleFormat format = path.ends_with(".ptx") ? ModuleFormat::Intermediate
                                : path.ends_with(".cubin") || path.ends_with(".spv") || path.ends_with(".bin")
                                    ? ModuleFormat::Binary
                                    : ModuleFormat::Source;
    engine.register_kernel(name, {engine.device().load_module({path, format, code.text()})->kernel(name)});
  }
}

}  // namespace tape::cli
