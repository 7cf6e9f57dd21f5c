#include "tools/cli/loading.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/tensor_files/model_folder.h"
#include "compiler/frontends/front_end.h"
#include "compiler/frontends/onnx/entry_points.h"
#include "ops/adapters.h"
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

/// --config is JSON text, a file of it, a model folder or a GGUF file.
std::string config_text(const std::string& config) {
  std::error_code ignored;
  if (config.empty() || config.find_first_not_of(" \t\r\n") == config.find('{')) {
    return config;
  }
  const std::string text = std::filesystem::is_directory(config, ignored) || is_gguf_file(config)
                               ? model_config(config)
                               : std::string(read_file(config).text());
  if (text.empty()) {
    fail(ErrorCode::BadInput, "--config {} is empty, or is a folder with no config.json", config);
  }
  return text;
}

Weights weights_at(const std::string& path, const Options& options) {
  const TensorFile file(path);
  if (file.names().empty() || file.contains("")) {
    fail(ErrorCode::BadInput, "{} has no named tensors, so it cannot give weights", path);
  }
  Weights weights{file.read_all()};
  weights.matching = {model_config(path, weights.archive.tensors), options.partial,
                      [](const std::string& line) { say("--partial: " + line); }};
  if (options.seed != 0) {
    weights.archive.tensors.erase(compiler::kSeedName);
  }
  return weights;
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
    for (const DeviceInfo& gpu : passed_over_gpus()) {
      say(fmt::format("note: not using {}: {}", gpu.id, gpu.problem));
    }
    say(fmt::format("device: {} ({})", device->info().id, device->info().name));
  }
  return options.trace
             ? with_tracing(std::move(device), [](const std::string& line) { say("trace: " + line); })
             : std::move(device);
}

void replace_defaults(Tape& tape, const Options& options) {
  const NamedTensors defaults = load_defaults(options, tape);
  for (Buffer& buffer : tape.buffers) {
    if (defaults.contains(buffer.name)) {
      buffer.fill = {FillKind::Data, defaults.at(buffer.name)};
      buffer.fill.checksum.reset();
    }
  }
}

bool names_a_source(const Options& options) {
  // The compiler says what to do with the last two.
  return std::ranges::any_of(std::array{".tl", ".onnx", ".pt", ".pth"},
                             [&](const char* ending) { return options.path.ends_with(ending); });
}

void refuse_source_flags(const Options& options) {
  if (!options.settings.empty() || !options.constants.empty() || !options.config.empty() ||
      !options.quantize.empty() || !options.bounds.empty()) {
    fail(ErrorCode::BadInput,
         "--set, --const, --config, --quantize and bounds apply to a source, and {} is not one",
         options.path);
  }
}

Tape load_tape(const Options& options) {
  Tape tape;
  if (names_a_source(options)) {
    const Source source = load_source(options, parse_dimensions(options.bounds, "--dim"));
    tape = compiler::compile(source.model, source.options);
  } else {
    refuse_source_flags(options);
    tape = read_tape(options.path);
    if (is_disabled(options, "fusion")) {
      say("note: fusion is decided when compiling, so --disable fusion does not change a tape");
    }
  }
  with_context(options.path, [&] { validate(tape); });
  replace_defaults(tape, options);
  return tape;
}

Weights weights_beside_tape(const Options& options) {
  return names_a_source(options) ? Weights() : load_weights(options);
}

Source load_source(const Options& options, const Dimensions& bounds) {
  Weights weights = load_weights(options);
  if (weights.matching.config.empty()) {
    weights.matching.config =
        constants_for_table(options.resumed_metadata.value_or(weights.archive.metadata));
  }
  // The folder's config goes into the source, where --config and --set may override it.
  compiler::SourceOptions source{.settings = parse_assignments(options.settings, "--set"),
                                 .config = config_text(options.config),
                                 .bounds = bounds,
                                 .model_config = take_model_config(weights.matching),
                                 .print = say};
  for (const auto& [name, path] : parse_assignments(options.constants, "--const")) {
    source.constant_inputs.emplace(name, load_constant(name, path, options.csv));
  }
  const SharedBytes file = read_file(options.path);
  if (looks_like_tape(file.bytes)) {
    fail(ErrorCode::BadInput, "{} is already a tape", options.path);
  }
  return {compiler::trace_file(options.path, file, source),
          {.fuse = !is_disabled(options, "fusion"),
           .weights = std::move(weights.archive.tensors),
           .embed_weights = !options.no_weights,
           .matching = std::move(weights.matching),
           .weights_metadata = std::move(weights.archive.metadata),
           .quantize = join(options.quantize, ",")}};
}

Weights load_weights(const Options& options) {
  Weights weights = options.weights.empty() ? Weights() : weights_at(options.weights, options);
  if (options.adapter.empty()) {
    return weights;
  }
  Weights adapter = weights_at(options.adapter, options);
  if (!has_adapter(adapter.matching.config)) {
    fail(ErrorCode::BadInput, "--adapter {} is not a folder with {}", options.adapter, kAdapterConfigFile);
  }
  if (has_adapter(weights.matching.config)) {
    fail(ErrorCode::BadInput, "--weights {} has an adapter already, and only one can be applied",
         options.weights);
  }
  nlohmann::json config =
      nlohmann::json::parse(weights.matching.config.empty() ? "{}" : weights.matching.config);
  config[kAdapterConfigKey] = nlohmann::json::parse(adapter.matching.config)[kAdapterConfigKey];
  weights.archive.tensors.merge(adapter.archive.tensors);
  weights.matching = std::move(adapter.matching);
  weights.matching.config = config.dump();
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
