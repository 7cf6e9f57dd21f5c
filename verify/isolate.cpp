#include "verify/isolate.h"

#include <algorithm>
#include <utility>

#include "ops/codegen/kernel_writer.h"
#include "ops/definitions/philox.h"
#include "vm/planning/excerpt.h"

namespace tape {
namespace {

Accesses visible_accesses(const Command& command) {
  if (const auto* composite = std::get_if<Composite>(&command.operation)) {
    return accesses_of(Composite{composite->name, composite->inputs, composite->outputs, {}, {}});
  }
  Accesses accesses = command.accesses;
  if (const auto* matmul = std::get_if<Matmul>(&command.operation)) {
    std::vector<BufferId> hidden =
        matmul->prologue ? accesses_of(*matmul->prologue).writes : std::vector<BufferId>();
    if (matmul->epilogue) {
      hidden.push_back(matmul->product.buffer);
    }
    for (const BufferId id : hidden) {
      std::erase(accesses.reads, id);
      std::erase(accesses.writes, id);
    }
  }
  return accesses;
}

/// A Bitcast keeps its types, between casts.
void widen(Kernel& kernel) {
  const std::vector<Instruction> code = std::exchange(kernel.code, {});
  KernelWriter out(kernel);
  std::vector<ValueId> renumbered;
  for (Instruction each : code) {
    const DType wide = is_float(each.type) ? DType::F64 : each.type;
    if (each.opcode == Opcode::Bitcast) {
      const ValueId argument = out.cast(renumbered[each.arguments[0]], code[each.arguments[0]].type);
      renumbered.push_back(out.cast(out.bitcast(argument, each.type), wide));
      continue;
    }
    std::ranges::for_each(each.arguments, [&](ValueId& argument) { argument = renumbered[argument]; });
    each.type = wide;
    renumbered.push_back(kernel.add(std::move(each)));
  }
}

void widen(Commands& commands) {
  for (Command& command : commands) {
    std::ranges::for_each(kernels_of(command.operation), [](Kernel* kernel) { widen(*kernel); });
    std::ranges::for_each(bodies_of(command.operation), [](Commands* body) { widen(*body); });
  }
}

std::string symbol_input(std::size_t symbol) { return fmt::format("$s{}", symbol); }

/// Scales the result of each function that back ends may round differently by what `factor` gives.
void perturb(Commands& commands, const std::function<double()>& factor) {
  for (Command& command : commands) {
    for (Kernel* kernel : kernels_of(command.operation)) {
      std::vector<ValueId> renumbered;
      for (Instruction& each : std::exchange(kernel->code, {})) {
        std::ranges::for_each(each.arguments, [&](ValueId& argument) { argument = renumbered[argument]; });
        ValueId value = kernel->add(each);
        const bool is_inexact = (each.opcode >= Opcode::Exp && each.opcode <= Opcode::Sigmoid) ||
                                each.opcode == Opcode::Power || each.opcode == Opcode::Atan2;
        if (is_inexact && each.type == DType::F64) {
          const ValueId scale =
              kernel->add({Opcode::Constant, DType::F64, {}, Scalar::of(DType::F64, factor()).bits});
          value = kernel->add({Opcode::Multiply, DType::F64, {value, scale}});
        }
        renumbered.push_back(value);
      }
    }
    std::ranges::for_each(bodies_of(command.operation), [&](Commands* body) { perturb(*body, factor); });
  }
}

}  // namespace

HostTensor poisoned(const Buffer& buffer, const SymbolValues& symbols) {
  HostTensor tensor(buffer.type, evaluate(buffer.shape, symbols));
  std::ranges::fill(tensor.mutable_bytes(), buffer.type == DType::Bool ? std::byte{1} : std::byte{0xff});
  return tensor;
}

IsolatedCommand::IsolatedCommand(const Tape& whole, const Command& command, const SymbolValues& symbols)
    : tape_{whole.symbols, {}, {}, {}}, visible_(visible_accesses(command)), symbols_(symbols) {
  Function function{"$command", {}, {}, {}, {}};
  Excerpt excerpt(whole, tape_);
  std::vector<BufferId> all;
  std::ranges::set_union(visible_.reads, visible_.writes, std::back_inserter(all));
  for (const BufferId id : all) {
    const Buffer& own = whole.buffers[id];
    const bool written = std::ranges::binary_search(visible_.writes, id);
    const BufferClass storage = !written                            ? BufferClass::Input
                                : own.storage == BufferClass::State ? own.storage
                                                                    : BufferClass::Output;
    if (storage != BufferClass::State) {
      (written ? function.outputs : function.inputs).push_back(tape_.buffers.size());
    }
    const BufferId number = excerpt.add_buffer(id);
    tape_.buffers[number] = {name_of(id), storage, own.type, own.shape};
  }
  // An empty input gives each symbol its value.
  for (SymbolId id = 0; id < symbols.size(); ++id) {
    if (symbols[id] != kUnbound) {
      function.inputs.push_back(tape_.buffers.size());
      tape_.buffers.push_back(
          {symbol_input(id), BufferClass::Input, DType::U8, {0, Size::symbol(id, whole.symbols[id])}});
    }
  }
  function.commands = excerpt.add_commands({command});
  buffers_ = excerpt.buffers();
  tape_.functions.push_back(std::move(function));
}

NamedTensors IsolatedCommand::arguments(const BufferValues& values) const {
  NamedTensors tensors;
  for (const std::vector<BufferId>* set : {&visible_.reads, &visible_.writes}) {
    for (const BufferId id : *set) {
      tensors.emplace(name_of(id), values.contains(id) ? values.at(id)
                                                       : poisoned(tape_.buffers[buffers_.at(id)], symbols_));
    }
  }
  for (SymbolId id = 0; id < symbols_.size(); ++id) {
    if (symbols_[id] != kUnbound) {
      tensors.emplace(symbol_input(id), HostTensor(DType::U8, {0, symbols_[id]}));
    }
  }
  return tensors;
}

IsolatedCommand IsolatedCommand::widened(double jitter, std::uint64_t seed) const {
  IsolatedCommand wide = *this;
  for (Buffer& buffer : wide.tape_.buffers) {
    buffer.type = is_float(buffer.type) ? DType::F64 : buffer.type;
    buffer.fill.data = buffer.fill.data.converted(buffer.type);
    buffer.fill.checksum.reset();
  }
  std::uint64_t position = 0;
  for (Function& function : wide.tape_.functions) {
    widen(function.commands);
    perturb(function.commands, [&] { return 1 + jitter * (2.0 * uniform_draw(seed, position++) - 1); });
  }
  return wide;
}

NamedTensors IsolatedCommand::run(Engine& engine, const NamedTensors& arguments) const {
  struct Tidy {
    Engine& engine;
    const NamedTensors& tensors;
    ~Tidy() {
      for (const auto& entry : tensors) {
        if (engine.store().find(entry.first) != nullptr) {
          engine.names().free(entry.first);
        }
      }
    }
  } const tidy{engine, arguments};
  for (const auto& [name, tensor] : arguments) {
    engine.store().write(name, tensor);
  }
  Program program(engine, tape_);
  program.prepare(tape_.functions.size() - 1)->launch();
  engine.synchronize();
  NamedTensors results;
  for (const BufferId id : visible_.writes) {
    results.emplace(name_of(id), engine.store().read(name_of(id)));
  }
  return results;
}

}  // namespace tape
