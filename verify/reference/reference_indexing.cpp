#include <algorithm>
#include <numeric>

#include "verify/reference/reference_loops.h"

namespace tape::compiler {
namespace {

template <typename Visit>
void for_each_position(const Shape& shape, Visit visit) {
  for (std::int64_t index = 0, count = count_of(shape); index < count; ++index) {
    visit(position_of(index, shape));
  }
}

Shape with_index(Shape position, std::int64_t axis, Cell index) {
  position[axis] = static_cast<std::int64_t>(index);
  return position;
}

Shape reindexed(Shape starts, const Shape& matrix, const Shape& position) {
  for (std::size_t axis = 0; axis < starts.size(); ++axis) {
    starts[axis] += std::inner_product(position.begin(), position.end(), &matrix[axis * position.size()],
                                       std::int64_t{0});
  }
  return starts;
}

void search_rows(const Node& node, DType type, const CellInputs& inputs, const Dense<Cell>& result) {
  const std::int64_t length = inputs[0].shape.back();
  for (std::int64_t index = 0; index < count_of(result.shape); ++index) {
    const Cell* row = inputs[0].cells + index / result.shape.back() * length;
    const Cell value = inputs[1].cells[index];
    result.cells[index] = std::partition_point(row, row + length,
                                               [&](Cell key) {
                                                 return node.numbers[0] != 0 ? !is_ordered(type, value, key)
                                                                             : is_ordered(type, key, value);
                                               }) -
                          row;
  }
}

}  // namespace

bool is_ordered(DType type, Cell first, Cell second) {
  const auto is_nan = [&](Cell cell) {
    return reference_function(Opcode::NotEqual, type, std::array{cell, cell}) != 0;
  };
  return is_nan(second) ? !is_nan(first)
                        : reference_function(Opcode::Less, type, std::array{first, second}) != 0;
}

void reference_indexing(const Node& node, const Shape& sizes, DType type, const CellInputs& inputs,
                        const Dense<Cell>& result) {
  const std::int64_t axis = node.numbers.empty() ? 0 : node.numbers[0];
  const Dense<const Cell>& first = inputs[0];
  const auto add_to = [&](Cell& total, Cell term) {
    total = reference_function(Opcode::Add, node.type, std::array{total, term});
  };
  const auto indexed = [&](const Shape& at) { return with_index(at, axis, inputs[1].at(at)); };
  const auto unwound = [&](const Shape& at) {
    return with_index(at, axis, at[axis] * node.numbers[1] + at.back() * node.numbers[2]);
  };
  switch (node.op) {
    case Op::Gather:
      // A decomposition may gather from out of range, where it then ignores the value.
      for_each_position(result.shape, [&](const Shape& at) {
        result.at(at) = inputs[1].at(at) < static_cast<Cell>(first.shape[axis]) ? first.at(indexed(at)) : 0;
      });
      break;
    case Op::Scatter:
      std::copy_n(inputs.back().cells, inputs.size() == 3 ? count_of(result.shape) : 0, result.cells);
      for_each_position(first.shape, [&](const Shape& at) { result.at(indexed(at)) = first.at(at); });
      break;
    case Op::Reindex:
      for_each_position(result.shape, [&](const Shape& at) {
        result.at(at) = first.at(reindexed(sizes, node.numbers, at));
      });
      break;
    case Op::SegmentSum:
      for_each_position(result.shape, [&](const Shape& at) {
        for (Cell next = inputs[2].at(at); next < inputs[2].at(at) + inputs[3].at(at); ++next) {
          add_to(result.at(at), first.at(indexed(with_index(at, axis, next))));
        }
      });
      break;
    case Op::Window:
      for_each_position(result.shape, [&](const Shape& at) { result.at(at) = first.at(unwound(at)); });
      break;
    case Op::Fold:
      for_each_position(first.shape, [&](const Shape& at) { add_to(result.at(unwound(at)), first.at(at)); });
      break;
    default: search_rows(node, type, inputs, result);
  }
}

}  // namespace tape::compiler
