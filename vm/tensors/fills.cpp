#include "vm/tensors/fills.h"

#include "base/quantised/quantizer.h"
#include "vm/tensors/tensor_math.h"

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
  const DeviceTensor draws{DType::F32, {count}, device.allocate(4 * (count + 1))};
  const DeviceTensor factors{DType::F32, {2}, device.allocate(8)};
  device.draw(draws.at(), count, {fill.kind == FillKind::Normal, seed, fill.position});
  device.upload(factors.at(), HostTensor::of(DType::F32, {2}, {fill.scale, fill.shift}).bytes());
  SymbolValues symbols;
  Kernel kernel;
  kernel.outer = {new_symbol(symbols, count)};
  kernel.operands = {
      View::dense(0, kernel.outer), {1, 0, {1}, {0}}, {1, 1, {1}, {0}}, View::dense(2, kernel.outer)};
  kernel.code = {{Opcode::Load, DType::F32, {}, 0}, {Opcode::Load, DType::F32, {}, 1},
                 {Opcode::Load, DType::F32, {}, 2}, {Opcode::Fma, DType::F32, {0, 1, 2}},
                 {Opcode::Cast, tensor.type, {3}},  {Opcode::Store, tensor.type, {4}, 3}};
  run_operation(device, kernel, {draws, factors, tensor}, symbols);
  if (fill.zero_row) {
    const HostTensor zeros(tensor.type, {count / tensor.shape[0]});
    device.upload(tensor.at(static_cast<Bytes>(*fill.zero_row * zeros.bytes().size())), zeros.bytes());
  }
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

void fill_buffer(Device& device, const DeviceTensor& tensor, const Buffer& buffer, std::uint64_t seed) {
  if (buffer.encoding.empty() ||
      (buffer.fill.kind != FillKind::Uniform && buffer.fill.kind != FillKind::Normal)) {
    fill_tensor(device, tensor, buffer.fill, seed);
    return;
  }
  const WeightEncoding encoding = parse_weight_encoding(buffer.encoding);
  HostTensor draws(DType::F32, encoding.shape());
  const DeviceTensor on_device{DType::F32, draws.shape(), device.allocate(std::ssize(draws.bytes()))};
  fill_with_draws(device, on_device, buffer.fill, seed);
  device.download(draws.mutable_bytes(), on_device.at());
  device.upload(tensor.at(), quantize(draws, encoding).bytes());
}

}  // namespace tape
