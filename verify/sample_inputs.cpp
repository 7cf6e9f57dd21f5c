#include "verify/sample_inputs.h"

#include <algorithm>

#include "ops/definitions/philox.h"
#include "vm/tensors/fills.h"

namespace tape {
namespace {

/// Far along the stream from anything that a model draws.
constexpr std::uint64_t kFirstWord = std::uint64_t{1} << 60U;

HostTensor sample_integers(const Buffer& input, const SymbolValues& symbols, std::uint64_t seed,
                           std::uint64_t position) {
  const std::int64_t usual = input.type == DType::U8 ? 256 : input.type == DType::Bool ? 2 : 100;
  const std::int64_t limit = std::max<std::int64_t>(input.index_limit.value_or(usual).evaluate(symbols), 1);
  HostTensor tensor(input.type, evaluate(input.shape, symbols));
  for (std::int64_t index = 0, count = tensor.count(); index < count; ++index) {
    // As a float, a value too large for the type saturates, and so stays valid.
    tensor.set(index,
               Scalar::of(input.type, static_cast<double>(philox_word(seed, position + index) % limit)));
  }
  return tensor;
}

}  // namespace

void write_sample_inputs(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols,
                         int round) {
  std::uint64_t position = kFirstWord + (static_cast<std::uint64_t>(round) << 44U);
  for (const BufferId id : tape.functions[function].inputs) {
    const Buffer& input = tape.buffers[id];
    const Shape shape = evaluate(input.shape, symbols);
    const DeviceTensor& tensor = engine.store().allocate(input.name, input.type, shape);
    if (is_float(input.type)) {
      const FillKind kind = input.index_limit ? FillKind::Uniform : FillKind::Normal;
      fill_tensor(engine.device(), tensor, {.kind = kind, .position = position}, engine.seed());
    } else {
      engine.store().write(input.name, sample_integers(input, symbols, engine.seed(), position));
    }
    position += 4 * divide_rounding_up(count_of(shape), 4);
  }
}

}  // namespace tape
