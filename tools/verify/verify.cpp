#include "tools/verify/verify.h"

#include "compiler/reference.h"
#include "vm/program.h"

namespace tape {
namespace {

/// The outputs, and the state that the run wrote.
NamedTensors results_of(Program& program, Engine& engine, FunctionId function, const NamedTensors& inputs) {
  NamedTensors results = program.run(function, inputs);
  for (const Step& step : program.prepare(function)->prepared().steps()) {
    for (const BufferId id : step.accesses.writes) {
      const std::vector<Buffer>& buffers = program.tape().buffers;
      if (id < buffers.size() && buffers[id].storage == BufferClass::State) {
        results.emplace(buffers[id].name, engine.store().read(buffers[id].name));
      }
    }
  }
  return results;
}

NamedTensors expected_of(const Tape& tape, const VerifyRequest& request, const NamedTensors& results) {
  const std::vector<BufferId>& outputs = tape.functions[request.function].outputs;
  NamedTensors expected;
  for (const auto& [name, tensor] : request.expected) {
    const std::string& target = name.empty() && outputs.size() == 1 ? tape.buffers[outputs[0]].name : name;
    if (results.contains(target)) {
      // A table has two axes whatever it holds.
      const Shape& shape = results.at(target).shape();
      const bool is_flat = name.empty() && tensor.shape().size() == 2 && shape.size() != 2 &&
                           tensor.count() == count_of(shape);
      expected.emplace(target, is_flat ? tensor.reshaped(shape) : tensor);
    }
  }
  if (expected.empty() && !request.expected.empty()) {
    fail(ErrorCode::BadInput, "the expected tensors [{}] name none of the results [{}]",
         join(names_of(request.expected)), join(names_of(results)));
  }
  return expected;
}

}  // namespace

std::vector<Finding> verify(const Tape& tape, const VerifyRequest& request, Engine& device, Engine& cpu) {
  const FunctionId function = request.function;
  Program cpu_program(cpu, tape, request.weights);
  if (request.inputs.empty()) {
    write_sample_inputs(cpu, tape, function, choose_symbols(tape, request.dimensions));
  } else {
    cpu_program.write_inputs(function, request.inputs);
  }
  // Normal draws differ between devices in their last bits, so both start from the CPU's tensors.
  NamedTensors start = cpu_program.read_persistent();
  for (const BufferId id : tape.functions[function].inputs) {
    start.emplace(tape.buffers[id].name, cpu.store().read(tape.buffers[id].name));
  }
  Program device_program(device, tape, start);
  const NamedTensors on_cpu = results_of(cpu_program, cpu, function, start);
  const NamedTensors on_device = results_of(device_program, device, function, start);

  std::vector<Finding> findings;
  const auto check = [&](const NamedTensors& actual, const std::string& label, const NamedTensors& expected,
                         const std::string& against) {
    for (const auto& [name, tensor] : expected) {
      findings.push_back(
          {name, label, against,
           compare((actual.contains(name) ? actual : start).at(name), tensor, request.tolerance)});
    }
  };
  const DeviceInfo& tested = device.device().info();
  const std::string cpu_label =
      tested.id == "cpu" ? fmt::format("cpu ({})", cpu.device().info().architecture) : "cpu";
  check(on_device, tested.id, on_cpu, cpu_label);
  if (request.model != nullptr) {
    const SymbolValues& symbols = cpu_program.prepare(function)->symbols();
    check(on_device, tested.id,
          compiler::evaluate_reference(*request.model, request.model->functions.at(function), symbols, start),
          "reference");
  }
  check(on_device, tested.id, expected_of(tape, request, on_device), "expected");
  return findings;
}

}  // namespace tape
