#include <nlohmann/json.hpp>

#include "base/non_finite.h"
#include "base/tensor_files/tensor_file.h"
#include "tools/cli/batches.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/running/program.h"

namespace tape::cli {
namespace {

/// An argmax of NaNs is the first class, which would pass for an answer. Such a row gets no class.
void mark_rows_with_nan(NamedTensors& outputs, const NamedTensors& inputs, const ClassNames& classes) {
  for (const auto& [name, scores] : outputs) {
    const std::vector<bool> rows = rows_with_nan(scores);
    const std::int64_t count = std::ranges::count(rows, true);
    const std::string cause = count == 0 ? "" : first_row_with_nan(inputs, true, rows);
    if (cause.empty()) {
      continue;
    }
    for (auto& [label_name, labels] : outputs) {
      const bool has_classes = classes.contains(label_name) && is_signed_integer(labels.type()) &&
                               labels.count() == std::ssize(rows);
      for (std::int64_t row = 0; has_classes && row < labels.count(); ++row) {
        labels.set(row, rows[row] ? Scalar::of(labels.type(), -1) : labels.at(row));
      }
    }
    say(fmt::format("note: {} is not all finite, and '{}' has a NaN in {} of its rows{}", cause, name, count,
                    classes.empty() ? "" : ", which get no class"));
  }
}

}  // namespace

ExitCode run_command(const Options& options) {
  const Tape tape = load_tape(options);
  const FunctionId id = tape.function_named(options.function);
  const Function& function = tape.functions[id];
  if (!options.output.empty()) {
    check_tensor_output(options.output, function.outputs.size());
  }
  const Weights weights = weights_beside_tape(options);
  TableLayout layout(weights.archive.metadata, tape, options);
  const NamedTensors inputs = load_inputs(options.inputs, tape, function, layout);
  Engine engine(chosen_device(options), options.seed);
  register_kernels(engine, options);
  engine.set_printer(say);
  Program program(engine, tape, weights.archive.tensors, {weights.matching});
  if (const Strings& drawn = program.drawn_parameters(); !drawn.empty()) {
    say(
        fmt::format("note: the model is untrained: {} of its parameters, such as '{}', are random draws; "
                    "--weights loads trained ones",
                    drawn.size(), drawn[0]));
  }
  const Deadline deadline(engine, options.timeout);
  NamedTensors outputs = options.batch > 0
                             ? Batches(tape, id, inputs, options.batch).outputs_for_all(engine, program)
                             : program.run(id, inputs);
  mark_rows_with_nan(outputs, inputs, layout.classes());
  if (!options.output.empty()) {
    write_tensors(options.output, {outputs}, layout.classes(), layout.ids_for(outputs));
  }
  Json json = Json::object();
  for (const BufferId output : function.outputs) {
    const std::string& name = tape.buffers[output].name;
    const HostTensor& tensor = outputs.at(name);
    if (options.json) {
      json[name] = options.output.empty()
                       ? tensor_json(name, tensor, layout.classes())
                       : Json{{"dtype", name_of(tensor.type())}, {"shape", tensor.shape()}};
    } else if (options.output.empty()) {
      print(fmt::format("{}: {} ={}{}\n", name, to_string(tensor.type(), tensor.shape()),
                        tensor.shape().size() > 1 ? '\n' : ' ', tensor_text(name, tensor, layout.classes())));
    }
  }
  if (options.json) {
    print_json({{"device", engine.device().info().id}, {"outputs", json}});
  }
  return kDone;
}

}  // namespace tape::cli
