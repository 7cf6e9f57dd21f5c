// The commands that write or print tapes: compile, dis and asm. Also ops, which says what can be imported.
#include <nlohmann/json.hpp>

#include "compiler/frontends/onnx/entry_points.h"
#include "schema/tape_file.h"
#include "schema/text_form.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/planning/symbols.h"
#include "vm/validation/validator.h"

namespace tape::cli {
namespace {

ExitCode save(const Tape& tape, const Options& options) {
  validate(tape);
  write_tape(tape, options.output);
  Strings signatures;
  for (const FunctionId id : tape.exported_functions()) {
    signatures.push_back(signature_of(tape, tape.functions[id]));
  }
  if (options.json) {
    print_json({{"tape", options.output}, {"functions", signatures}});
  } else {
    say(fmt::format("wrote {}\n  {}", options.output, join(signatures, "\n  ")));
  }
  return kDone;
}

}  // namespace

ExitCode compile_command(const Options& options) {
  const Source source = load_source(options, dimensions_of(options));
  return save(compiler::compile(source.model, source.options), options);
}

ExitCode ops_command(const Options& options) {
  const Strings ops = compiler::supported_onnx_ops();
  if (options.json) {
    print_json({{"ops", ops}});
  } else {
    print(join(ops, "\n") + "\n");
  }
  return kDone;
}

ExitCode disassemble_command(const Options& options) {
  Tape tape = load_tape(options);
  for (Buffer& buffer : tape.buffers) {
    if (options.no_weights && buffer.parameter && buffer.fill.kind == FillKind::Data) {
      buffer.fill = {};
    }
  }
  if (options.output.empty()) {
    print(print_tape(tape));
  } else {
    write_file(options.output, print_tape(tape));
  }
  return kDone;
}

ExitCode assemble_command(const Options& options) {
  return save(parse_tape(read_file(options.path).text(), options.path), options);
}

}  // namespace tape::cli
