#include "tools/cli/loading.h"

#include <algorithm>
#include <filesystem>

#include "compiler/language/front_end.h"
#include "ops/devices.h"
#include "ops/monitored_device.h"
#include "schema/tape_file.h"
#include "schema/tensor_files/tensor_file.h"
#include "tools/cli/output.h"
#include "vm/symbols.h"
#include "vm/validator.h"

namespace tape::cli {
namespace {

namespace fs = std::filesystem;

bool is_disabled(const Options& options, std::string_view feature) {
  return std::ranges::count(options.disabled, feature) > 0;
}

const HostTensor& pick(const TensorArchive& archive, const std::string& name, const std::string& path) {
  const auto found = archive.tensors.size() == 1 ? archive.tensors.begin() : archive.tensors.find(name);
  if (found == archive.tensors.end()) {
    fail(ErrorCode::BadInput, "{} has no tensor '{}'; it has [{}]", path, name,
         join(names_of(archive.tensors)));
  }
  return found->second;
}

/// A table's columns fill the input's trailing axes. A lone row may be a vector, and a lone cell a scalar.
HostTensor fitted(const HostTensor& table, const Sizes& wanted) {
  const Sizes tail(wanted.begin() + (wanted.empty() ? 0 : 1), wanted.end());
  if (!wanted.empty() && is_static(tail) && product_of(tail) == table.shape()[1]) {
    Shape shape = evaluate(tail);
    shape.insert(shape.begin(), table.shape()[0]);
    return table.reshaped(shape);
  }
  if (wanted.size() == 1 && table.shape()[0] == 1) {
    return table.reshaped({table.count()});
  }
  return wanted.empty() && table.count() == 1 ? table.reshaped({}) : table;
}

class InputBinder {
 public:
  InputBinder(const Tape& tape, const Function& function) : tape_(tape), function_(function) {
    std::ranges::transform(function.inputs, std::back_inserter(names_),
                           [&](BufferId id) { return tape.buffers[id].name; });
  }

  NamedTensors bind_all(const Strings& arguments) {
    std::vector<std::pair<std::string, TensorArchive>> unnamed;
    for (const std::string& argument : arguments) {
      std::error_code ignored;
      const std::size_t mark = fs::exists(argument, ignored) ? std::string::npos : argument.find('=');
      const std::string path = argument.substr(mark + 1);
      TensorArchive archive = read_tensors(path);
      const std::string file = fs::path(path).filename().string();
      const std::string name =
          mark != std::string::npos ? argument.substr(0, mark) : file.substr(0, file.find('.'));
      if (mark != std::string::npos || (archive.tensors.contains("") && is_input(name))) {
        bind(name, archive, path);
      } else if (archive.tensors.contains("")) {
        unnamed.emplace_back(path, std::move(archive));
      } else {
        bind_by_names(archive, path);
      }
    }
    for (const auto& [path, archive] : unnamed) {
      const auto free =
          std::ranges::find_if(names_, [&](const std::string& name) { return !inputs_.contains(name); });
      if (free == names_.end()) {
        fail(ErrorCode::BadInput, "no input is left for {}; the function is {}", path,
             signature_of(tape_, function_));
      }
      bind(*free, archive, path);
    }
    return std::move(inputs_);
  }

 private:
  bool is_input(const std::string& name) const { return std::ranges::count(names_, name) > 0; }

  void bind(const std::string& name, const TensorArchive& archive, const std::string& path) {
    if (!is_input(name)) {
      fail(ErrorCode::BadInput, "{} has no input '{}'{}", signature_of(tape_, function_), name,
           suggestion(name, names_));
    }
    const Buffer& input = tape_.buffers[function_.inputs[std::ranges::find(names_, name) - names_.begin()]];
    const HostTensor& tensor = pick(archive, name, path);
    HostTensor converted = with_context(fmt::format("input '{}' from {}", name, path),
                                        [&] { return tensor.converted(input.type); });
    if (!inputs_.emplace(name, archive.is_table ? fitted(converted, input.shape) : converted).second) {
      fail(ErrorCode::BadInput, "the input '{}' is given twice, the second time by {}", name, path);
    }
  }

  void bind_by_names(const TensorArchive& archive, const std::string& path) {
    const std::size_t before = inputs_.size();
    for (const std::string& name : names_) {
      if (archive.tensors.contains(name)) {
        bind(name, archive, path);
      }
    }
    if (inputs_.size() == before) {
      fail(ErrorCode::BadInput,
           "{} has the tensors [{}], and the inputs [{}] are missing from it; write -i NAME=FILE to bind a "
           "lone tensor",
           path, join(names_of(archive.tensors)), join(names_));
    }
  }

  const Tape& tape_;
  const Function& function_;
  Strings names_;
  NamedTensors inputs_;
};

}  // namespace

DeviceOptions device_options(const Options& options) {
  return {options.threads, options.tf32, !is_disabled(options, "graphs")};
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
  if (is_disabled(options, "fusion")) {
    say("note: fusion is decided when compiling, so --disable fusion does not change a tape");
  }
  return tape;
}

compiler::Model load_source(const Options& options, const Dimensions& bounds) {
  compiler::SourceOptions source{parse_assignments(options.settings, "--set"), options.config, bounds};
  if (!options.config.empty() && !options.config.starts_with('{')) {
    source.config = std::string(read_file(options.config).text()) + "\n";
  }
  for (const auto& [name, path] : parse_assignments(options.constants, "--const")) {
    source.constant_inputs.emplace(name, pick(read_tensors(path), name, path));
  }
  const SharedBytes file = read_file(options.path);
  if (looks_like_tape(file.bytes)) {
    fail(ErrorCode::BadInput, "{} is already a tape", options.path);
  }
  return compiler::trace_source(options.path, std::string(file.text()), source);
}

compiler::CompileOptions compile_options(const Options& options) {
  return {!is_disabled(options, "fusion"), load_weights(options), !options.no_weights};
}

NamedTensors load_weights(const Options& options) {
  if (options.weights.empty()) {
    return {};
  }
  NamedTensors weights = read_tensors(options.weights).tensors;
  if (weights.empty() || weights.contains("")) {
    fail(ErrorCode::BadInput, "{} has no named tensors, so it cannot give weights", options.weights);
  }
  return weights;
}

Dimensions dimensions_of(const Options& options) { return parse_dimensions(options.dimensions, "--dim"); }

void register_kernels(Engine& engine, const Options& options) {
  for (const auto& [name, path] : parse_assignments(options.kernels, "--kernel")) {
    const SharedBytes code = read_file(path);
    const ModuleFormat format = path.ends_with(".ptx")     ? ModuleFormat::Intermediate
                                : path.ends_with(".cubin") ? ModuleFormat::Binary
                                                           : ModuleFormat::Source;
    engine.register_kernel(name, {engine.device().load_module({path, format, code.text()})->kernel(name)});
  }
}

NamedTensors load_inputs(const Strings& arguments, const Tape& tape, const Function& function) {
  return InputBinder(tape, function).bind_all(arguments);
}

}  // namespace tape::cli
