// libFuzzer's way into each reader of users' files. $TAPE_PARSER picks one. Refusing is right; crashing is
// not.
#include <cstdlib>

#include "base/json.h"
#include "base/quantised/gguf_model.h"
#include "base/quantised/packing.h"
#include "base/quantised/quantized_checkpoint.h"
#include "base/tensor_files/tensor_file.h"
#include "compiler/compile.h"
#include "compiler/frontends/front_end.h"
#include "ops/monitored_device.h"
#include "ops/selection/devices.h"
#include "schema/tape_file.h"
#include "schema/text_form.h"
#include "verify/sample_inputs.h"
#include "vm/running/program.h"

namespace tape {
namespace {

void run_if_valid(const Tape& tape) {
  const auto monitor = std::make_shared<DeviceMonitor>();
  monitor->memory_limit = 1U << 20U;
  Engine engine(monitored(open_device("cpu", {.threads = 1}), monitor));
  Program program(engine, tape);
  for (const FunctionId function : tape.exported_functions()) {
    const Deadline deadline(engine, 0.05);
    write_sample_inputs(engine, tape, function, choose_symbols(tape, {}, 3));
    program.prepare(function)->launch();
    engine.synchronize();
  }
}

/// The folder does not exist, so no external data is found. Under sanitizers, a sort with the default bound
/// would take so long to compile as to look like a hang.
compiler::Model imported(const std::string& file) {
  compiler::SourceOptions options{{{"precision", file.size() % 4 == 0 ? "f16" : "f32"}}};
  const auto trace = [&] {
    return compiler::trace_file("nowhere/fuzz.onnx", SharedBytes::from(file), options);
  };
  compiler::Model model = trace();
  for (const Symbol& symbol : model.symbols) {
    options.bounds[symbol.name] = 16;
  }
  return options.bounds.empty() ? model : trace();
}

void decode_packed(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (const std::optional<WeightEncoding> encoding = encoding_of(tensor)) {
      dequantize(tensor, *encoding);
    }
  }
}

/// A GGUF file, or a safetensors file whose metadata has the folder's quantization_config.
void read_quantized(const SharedBytes& file) {
  if (looks_like_gguf(file.bytes)) {
    const Gguf gguf = parse_gguf(file);
    decode_packed(gguf_weights(gguf));
    gguf_config(gguf);
    return;
  }
  TensorArchive archive = decode_safetensors(file);
  decode_packed(pack_quantized_checkpoint(
      archive.tensors, parse_json(SharedBytes::from(archive.metadata["quantization_config"]))));
}

void read_with(std::string_view parser, const std::string& file) {
  if (parser == "tape") {
    run_if_valid(decode_tape(SharedBytes::from(file)));
  } else if (parser == "text") {
    run_if_valid(parse_tape(file));
  } else if (parser == "source") {
    compiler::compile(compiler::trace_source("fuzz.tl", file));
  } else if (parser == "onnx") {
    run_if_valid(compiler::compile(imported(file)));
  } else if (parser == "quantized") {
    read_quantized(SharedBytes::from(file));
  } else {
    decode_tensors(SharedBytes::from(file));
  }
}

}  // namespace
}  // namespace tape

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const char* const kParser = std::getenv("TAPE_PARSER");  // NOLINT(concurrency-mt-unsafe)
  try {
    tape::read_with(kParser == nullptr ? "tape" : kParser, std::string(data, size));
  } catch (const tape::Error&) {
    return 0;
  }
  return 0;
}
