#include <nlohmann/json.hpp>

#include "base/tensor_files/tensor_file.h"
#include "tools/cli/batches.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/running/program.h"

namespace tape::cli {

ExitCode run_command(const Options& options) {
  const Tape tape = load_tape(options);
  const FunctionId id = tape.function_named(options.function);
  const Function& function = tape.functions[id];
  if (!options.output.empty()) {
    check_tensor_output(options.output, function.outputs.size());
  }
  const TensorArchive weights = load_weights(options);
  TableLayout layout(weights.metadata, options.columns);
  const NamedTensors inputs = load_inputs(options.inputs, tape, function, layout);
  Engine engine(chosen_device(options), options.seed);
  register_kernels(engine, options);
  Program program(engine, tape, weights.tensors);
  const Deadline deadline(engine, options.timeout);
  const NamedTensors outputs = options.batch > 0
                                   ? Batches(tape, id, inputs, options.batch).outputs_for_all(engine, program)
                                   : program.run(id, inputs);
  if (!options.output.empty()) {
    write_tensors(options.output, {outputs}, layout.classes());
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
