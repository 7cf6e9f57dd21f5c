#include "ops/cpu/weight_copies.h"

#include "ops/definitions/composites/layers/convolution.h"

namespace tape::cpu {
namespace {

/// Whether the kernel only copies a constant into all of a temporary that one other command names.
bool is_constant_copy(const Kernel& kernel, const Block& block) {
  if (!kernel.inner.empty() || kernel.code.size() != 2 || kernel.code[0].opcode != Opcode::Load ||
      kernel.code[1].opcode != Opcode::Store || kernel.code[1].arguments.size() != 1) {
    return false;
  }
  const View& to = kernel.operands[kernel.code[1].immediate];
  return block.buffers[kernel.operands[kernel.code[0].immediate].buffer].storage == BufferClass::Constant &&
         block.buffers[to.buffer].storage == BufferClass::Temporary && to.buffer < block.uses.size() &&
         block.uses[to.buffer] == 2 && to == View::dense(to.buffer, kernel.outer);
}

/// The elements that `from` gives, in row-major order, as a view of this shape. Each of its axes must be a
/// part of one of the kernel's.
std::optional<View> reshaped(const View& from, const Shape& points, const Shape& shape,
                             const SymbolValues& symbols) {
  if (count_of(points) != count_of(shape) || count_of(shape) == 0) {
    return std::nullopt;
  }
  View view{from.buffer, from.offset, {shape.begin(), shape.end()}, Sizes(shape.size())};
  std::size_t source = points.size();
  std::int64_t left = 1;
  std::int64_t stride = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left == 1 && shape[axis] > 1) {
      left = points[--source];
      stride = from.shape[source].evaluate(symbols) == 1 ? 0 : from.strides[source].evaluate(symbols);
    }
    if (left % shape[axis] != 0) {
      return std::nullopt;
    }
    view.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return view;
}

}  // namespace

std::map<std::uint32_t, WeightCopy> find_weight_copies(const Block& block) {
  std::map<BufferId, std::uint32_t> writers;
  std::map<std::uint32_t, WeightCopy> found;
  for (std::uint32_t number = 0; number < block.commands.size(); ++number) {
    const Command& command = block.commands[number];
    if (const auto* kernel = std::get_if<Kernel>(&command.operation);
        kernel != nullptr && is_constant_copy(*kernel, block)) {
      writers.emplace(command.accesses.writes[0], number);
    }
    const auto* reader = std::get_if<Composite>(&command.operation);
    if (reader == nullptr || (reader->name != kConvolution && reader->name != kConvolutionInputGradient)) {
      continue;
    }
    const View& weights = reader->inputs[1];
    const auto writer = writers.find(weights.buffer);
    if (writer == writers.end() || weights.offset != 0 || reader->inputs[0].buffer == weights.buffer) {
      continue;
    }
    const auto& copy = std::get<Kernel>(block.commands[writer->second].operation);
    if (const std::optional<View> view =
            reshaped(copy.operands[copy.code[0].immediate], evaluate(copy.outer, block.symbols),
                     evaluate(weights.shape, block.symbols), block.symbols)) {
      const Composite direct{
          reader->name, {reader->inputs[0], *view}, reader->outputs, reader->attributes, {}};
      found.emplace(number, WeightCopy{writer->second, Command::of(direct, command.location)});
    }
  }
  return found;
}

}  // namespace tape::cpu
