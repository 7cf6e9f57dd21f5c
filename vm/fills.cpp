#include "vm/fills.h"

namespace tape {
namespace {

void fill_with_value(Device& device, const DeviceTensor& tensor, Scalar value) {
  constexpr std::int64_t kPiece = 1 << 18;
  const HostTensor piece = HostTensor::full({std::min(kPiece, count_of(tensor.shape))}, value);
  for (Bytes done = 0; done < tensor.bytes(); done += std::ssize(piece.bytes())) {
    device.upload(tensor.at(done),
                  piece.bytes().first(std::min(std::ssize(piece.bytes()), tensor.bytes() - done)));
  }
}

/// The count, scale and shift are not part of the kernel, so one compiled kernel serves every tensor of a
/// type.
void fill_with_draws(Device& device, const DeviceTensor& tensor, const Fill& fill, std::uint64_t seed) {
  const std::int64_t count = count_of(tensor.shape);
  const HostTensor factors = HostTensor::of(DType::F32, {2}, {fill.scale, fill.shift});
  const std::shared_ptr<Memory> scratch = device.allocate(kMemoryAlignment + 4 * (count + 1));
  const std::vector<Placement> places = {{scratch.get(), kMemoryAlignment}, {scratch.get(), 0}, tensor.at()};
  device.draw(places[0], count, {fill.kind == FillKind::Normal, seed, fill.position});
  device.upload(places[1], factors.bytes());

  const Sizes all = {Size::symbol(0, {"count", 0, count})};
  const std::vector<Buffer> buffers = {{"", BufferClass::Input, DType::F32, all},
                                       {"", BufferClass::Input, DType::F32, {2}},
                                       {"", BufferClass::Output, tensor.type, all}};
  Kernel kernel;
  kernel.outer = all;
  kernel.operands = {View::dense(0, all), {1, 0, {1}, {0}}, {1, 1, {1}, {0}}, View::dense(2, all)};
  kernel.code = {{Opcode::Load, DType::F32, {}, 0}, {Opcode::Load, DType::F32, {}, 1},
                 {Opcode::Load, DType::F32, {}, 2}, {Opcode::Fma, DType::F32, {0, 1, 2}},
                 {Opcode::Cast, tensor.type, {3}},  {Opcode::Store, tensor.type, {4}, 3}};
  const std::unique_ptr<Executable> executable = device.prepare({buffers, {count}, {Command::of(kernel)}});
  const std::shared_ptr<Memory> workspace =
      device.allocate(kMemoryAlignment + executable->steps()[0].workspace);
  const std::vector<Placement> workspaces = {{workspace.get(), kMemoryAlignment}};
  const FaultRecord no_fault;
  device.upload({workspace.get(), 0}, std::as_bytes(std::span(&no_fault, 1)));
  executable->bind({places, workspaces, {workspace.get(), 0}});
  executable->launch();
  device.synchronize();
}

}  // namespace

void fill_tensor(Device& device, const DeviceTensor& tensor, const Fill& fill, std::uint64_t seed) {
  if (tensor.bytes() == 0) {
    return;
  }
  switch (fill.kind) {
    case FillKind::Data: device.upload(tensor.at(), fill.data.bytes()); break;
    case FillKind::Value: fill_with_value(device, tensor, {tensor.type, fill.value}); break;
    case FillKind::Seed: fill_with_value(device, tensor, {DType::U64, seed}); break;
    default: fill_with_draws(device, tensor, fill, seed);
  }
}

}  // namespace tape
