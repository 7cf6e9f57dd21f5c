#include <algorithm>
#include <cstdlib>

#include "vm/validation/validator.h"

namespace tape {
namespace {

/// Leaves room for back ends to multiply a count by a stride or an element's width.
constexpr __int128 kMaxPoints = __int128{1} << 56;

/// The number of points in `shape`, whose rank may be above that of any tensor.
std::int64_t checked_points(const Shape& shape) {
  __int128 points = 1;
  for (const std::int64_t extent : shape) {
    points *= std::max<std::int64_t>(extent, 1);
    if (extent < 0 || points > kMaxPoints) {
      fail(ErrorCode::BadTape, "the extents {} are negative or too large", to_string(shape));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : static_cast<std::int64_t>(points);
}

void check_view(const View& view, const Tape& tape, const SymbolValues& symbols) {
  const Shape shape = evaluate(view.shape, symbols);
  const Shape strides = evaluate(view.strides, symbols);
  const std::int64_t offset = view.offset.evaluate(symbols);
  const std::int64_t elements = count_of(evaluate(tape.buffers[view.buffer].shape, symbols));
  const bool empty = checked_points(shape) == 0;
  __int128 lowest = offset;
  __int128 highest = offset;
  bool modest = offset >= -kMaxPoints && offset <= kMaxPoints;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? lowest : highest) +=
        __int128{strides[axis]} * std::max<std::int64_t>(shape[axis] - 1, 0);
    modest = modest && strides[axis] >= -kMaxPoints && strides[axis] <= kMaxPoints;
  }
  if (!modest || (!empty && (lowest < 0 || highest >= elements))) {
    fail(ErrorCode::BadTape,
         "a view with shape {}, strides {} and offset {} leaves buffer {}, which has {} elements",
         to_string(shape), to_string(strides), offset, view.buffer, elements);
  }
}

/// Two points that stored to one element would make the result depend on timing.
void check_distinct(const View& view, std::size_t axes, const SymbolValues& symbols) {
  const Shape shape = evaluate(view.shape, symbols);
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t axis = 0; axis < axes && checked_points(shape) > 0; ++axis) {
    if (shape[axis] > 1) {
      steps.emplace_back(std::abs(view.strides[axis].evaluate(symbols)), shape[axis]);
    }
  }
  std::ranges::sort(steps);
  std::int64_t reach = 0;
  for (const auto& [stride, extent] : steps) {
    if (stride <= reach) {
      fail(ErrorCode::BadTape, "a view of buffer {} that is written overlaps itself", view.buffer);
    }
    reach += stride * (extent - 1);
  }
}

}  // namespace

void check_sizes(const Command& command, const Tape& tape, const SymbolValues& symbols) {
  for (const View* view : views_of(command.operation)) {
    check_view(*view, tape, symbols);
  }
  if (const auto* matmul = std::get_if<Matmul>(&command.operation)) {
    check_distinct(matmul->product, 3, symbols);
    checked_points(
        {count_of(evaluate(matmul->product.shape, symbols)), matmul->left.shape[2].evaluate(symbols)});
  }
  if (const auto* composite = std::get_if<Composite>(&command.operation)) {
    for (const View& output : composite->outputs) {
      check_distinct(output, output.shape.size(), symbols);
    }
  }
  for (const Kernel* kernel : kernels_of(command.operation)) {
    Shape space = evaluate(kernel->outer, symbols);
    std::ranges::copy(evaluate(kernel->inner, symbols), std::back_inserter(space));
    checked_points(space);
    for (const Instruction& instruction : kernel->code) {
      if (instruction.opcode == Opcode::Store && instruction.arguments.size() == 1) {
        check_distinct(kernel->operands[instruction.immediate], kernel->rank(), symbols);
      }
    }
  }
}

}  // namespace tape
