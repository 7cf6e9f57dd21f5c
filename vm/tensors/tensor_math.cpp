#include "vm/tensors/tensor_math.h"

#include <algorithm>

#include "ops/codegen/float_bits.h"

namespace tape {

void run_operation(Device& device, const Operation& operation, const std::vector<DeviceTensor>& tensors,
                   const SymbolValues& symbols) {
  std::vector<Buffer> buffers;
  std::vector<Placement> places;
  for (const DeviceTensor& tensor : tensors) {
    buffers.push_back({"", BufferClass::Output, device_type(tensor.type), sizes_of(tensor.shape)});
    places.push_back(tensor.at());
  }
  Command command = Command::of(operation);
  std::ranges::for_each(kernels_of(command.operation), [](Kernel* kernel) { lower_float_bits(*kernel); });
  const std::unique_ptr<Executable> executable = device.prepare({buffers, symbols, {command}});
  const std::shared_ptr<Memory> scratch =
      device.allocate(kMemoryAlignment + executable->steps()[0].workspace);
  const std::vector<Placement> workspaces = {{scratch.get(), kMemoryAlignment}};
  const FaultRecord no_fault;
  device.upload({scratch.get(), 0}, std::as_bytes(std::span(&no_fault, 1)));
  executable->bind({places, workspaces, {scratch.get(), 0}});
  executable->launch();
  device.synchronize();
}

Size new_symbol(SymbolValues& symbols, std::int64_t value) {
  const std::int64_t magnitude = symbols.emplace_back(std::abs(value));
  return Size::symbol(static_cast<SymbolId>(symbols.size() - 1), {"", 0, magnitude}) * (value < 0 ? -1 : 1);
}

void accumulate(Device& device, const DeviceTensor& to, std::int64_t offset, const DeviceTensor& from) {
  SymbolValues symbols;
  Kernel kernel;
  kernel.outer = {new_symbol(symbols, count_of(from.shape))};
  kernel.operands = {{0, new_symbol(symbols, offset), kernel.outer, {1}},
                     View::dense(to.memory == from.memory ? 0 : 1, kernel.outer)};
  kernel.code = {{Opcode::Load, to.type, {}, 0},
                 {Opcode::Load, to.type, {}, 1},
                 {Opcode::Add, to.type, {0, 1}},
                 {Opcode::Store, to.type, {2}, 0}};
  run_operation(device, kernel, {to, from}, symbols);
}

void gather_strided(Device& device, const DeviceTensor& to, const DeviceTensor& from, std::int64_t offset,
                    const Shape& strides) {
  SymbolValues symbols;
  Kernel kernel;
  View source{1, new_symbol(symbols, offset), {}, {}};
  for (std::size_t axis = 0; axis < to.shape.size(); ++axis) {
    kernel.outer.push_back(new_symbol(symbols, to.shape[axis]));
    source.strides.push_back(strides[axis] == 1 ? 1 : new_symbol(symbols, strides[axis]));
  }
  source.shape = kernel.outer;
  kernel.operands = {View::dense(0, kernel.outer), source};
  kernel.code = {{Opcode::Load, to.type, {}, 1}, {Opcode::Store, to.type, {0}, 0}};
  run_operation(device, kernel, {to, from}, symbols);
}

}  // namespace tape
