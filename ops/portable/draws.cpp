#include "ops/portable/draws.h"

#include <numbers>

#include "ops/definitions/philox.h"

namespace tape::portable {
namespace {

/// Buffer 0 holds the seed and the first position, and buffer 1 takes the draws.
Kernel draw_kernel(const Size& count, bool normal) {
  using enum Opcode;
  using enum DType;
  Kernel kernel{{count}, {}, {{0, 0, {1}, {0}}, {0, 1, {1}, {0}}, View::dense(1, {count})}, {}, {}};
  const auto constant = [&](DType type, double value) {
    return kernel.add({Constant, type, {}, Scalar::of(type, value).bits});
  };
  const auto apply = [&](Opcode function, DType type, ValueId value, double with) {
    return kernel.add({function, type, {value, constant(type, with)}});
  };
  const ValueId seed = kernel.add({Load, U64, {}, 0});
  const auto uniform = [&](ValueId position) {
    const ValueId word = kernel.add({Cast, F32, {kernel.add({RandomBits, U32, {seed, position}})}});
    return apply(Add, F32, apply(Multiply, F32, word, kUniformStep), kUniformStep / 2);
  };
  const ValueId index = kernel.add({Cast, U64, {kernel.add({Index, I64})}});
  const ValueId position = kernel.add({Add, U64, {kernel.add({Load, U64, {}, 1}), index}});
  if (!normal) {
    kernel.add({Store, F32, {uniform(position)}, 2});
    return kernel;
  }
  const ValueId odd = apply(Or, U64, position, 1);
  const ValueId logarithm = kernel.add({Log, F32, {uniform(apply(Xor, U64, odd, 1))}});
  const ValueId radius = kernel.add({Sqrt, F32, {apply(Multiply, F32, logarithm, -2)}});
  const ValueId angle = apply(Multiply, F32, uniform(odd), 2 * std::numbers::pi_v<float>);
  const ValueId wave = kernel.add({Select,
                                   F32,
                                   {kernel.add({Equal, Bool, {position, odd}}),
                                    kernel.add({Cos, F32, {angle}}), kernel.add({Sin, F32, {angle}})}});
  kernel.add({Store, F32, {kernel.add({Multiply, F32, {radius, wave}})}, 2});
  return kernel;
}

}  // namespace

void draw_with_kernel(Device& device, Placement to, std::int64_t count, const RandomDraw& draw) {
  const std::array stream = {draw.seed, draw.position};
  const std::shared_ptr<Memory> given = device.allocate(sizeof stream);
  device.upload({given.get(), 0}, std::as_bytes(std::span(stream)));
  const Size size = Size::symbol(0, {"", 0, count});
  const std::array buffers = {Buffer{"", BufferClass::Input, DType::U64, {2}},
                              Buffer{"", BufferClass::Output, DType::F32, {size}}};
  const std::array places = {Placement{given.get(), 0}, to};
  const std::array<Placement, 1> no_workspace;
  const std::unique_ptr<Executable> executable =
      device.prepare({buffers, {count}, {Command::of(draw_kernel(size, draw.normal))}});
  executable->bind({places, no_workspace, {}});
  executable->launch();
  device.synchronize();
}

}  // namespace tape::portable
