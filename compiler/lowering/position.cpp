#include "compiler/lowering/position.h"

namespace tape::compiler {
namespace {

bool known_within(const Affine& index, const Size& limit) {
  Size lowest = index.constant;
  Size highest = index.constant;
  for (const auto& [coordinate, coefficient] : index.terms) {
    const bool rises = known_at_most(0, coefficient);
    if (!rises && !known_at_most(coefficient, 0)) {
      return false;
    }
    Size& end = rises ? highest : lowest;
    end = end + coefficient * (coordinate.extent - 1);
  }
  return known_at_most(0, lowest) && known_at_most(highest, limit - 1);
}

std::optional<AxisSplit> helpful_split(const Affine& remainder, const Size& divisor) {
  for (const auto& [coordinate, coefficient] : remainder.terms) {
    const std::optional<Size> inner =
        exact_quotient(divisor, known_at_most(0, coefficient) ? coefficient : -coefficient);
    if (!coordinate.is_register && inner && *inner != 1 && *inner != coordinate.extent &&
        exact_quotient(coordinate.extent, *inner)) {
      return AxisSplit{coordinate.number, *inner};
    }
  }
  return std::nullopt;
}

Division divide(const Affine& index, const Size& divisor, const Size& quotient_extent,
                const Divider& divider) {
  Division result;
  result.quotient.constant = index.constant.is_constant() && divisor.is_constant()
                                 ? floor_divide(index.constant, divisor)
                                 : exact_quotient(index.constant, divisor).value_or(0);
  result.remainder.constant = index.constant - result.quotient.constant * divisor;
  for (const auto& [coordinate, coefficient] : index.terms) {
    const std::optional<Size> multiple = exact_quotient(coefficient, divisor);
    (multiple ? result.quotient : result.remainder).terms[coordinate] = multiple.value_or(coefficient);
  }
  // An axis of 0 or 1 elements must keep a coordinate, or a view of an empty tensor would have an element.
  const bool loses_an_empty_axis = result.quotient.terms.empty() && !result.remainder.terms.empty() &&
                                   quotient_extent.range().lower == 0 && quotient_extent.range().upper == 1;
  if (known_within(result.remainder, divisor) && !loses_an_empty_axis) {
    return result;
  }
  return divider(index, divisor, quotient_extent, helpful_split(result.remainder, divisor));
}

}  // namespace

void Affine::add(const Affine& other, const Size& factor) {
  constant = constant + other.constant * factor;
  for (const auto& [coordinate, coefficient] : other.terms) {
    Size& sum = terms[coordinate];
    sum = sum + coefficient * factor;
    if (sum == 0) {
      terms.erase(coordinate);
    }
  }
}

Affine Position::flat() const {
  Affine index;
  const Sizes strides = row_major_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    index.add(axes[axis], strides[axis]);
  }
  return index;
}

/// Axes are paired up in groups of equal size, so that a division in one group leaves the others affine.
Position reshaped(const Position& position, const Sizes& shape, const Divider& divider) {
  if (position.shape == shape) {
    return position;
  }
  Position result{shape, std::vector<Affine>(shape.size())};
  for (std::size_t from = 0, first = 0; first < shape.size();) {
    Position group;
    Size count = shape[first];
    std::size_t last = first;
    while (product_of(group.shape) != count) {
      const bool source_is_behind = exact_quotient(count, product_of(group.shape)).has_value();
      if (from < position.shape.size() && (source_is_behind || last + 1 == shape.size())) {
        group.shape.push_back(position.shape[from]);
        group.axes.push_back(position.axes[from++]);
      } else {
        count = count * shape.at(++last);
      }
    }
    Affine index = group.flat();
    for (std::size_t axis = last; axis > first; --axis) {
      if (shape[axis] != 1) {
        Division parts =
            divide(index, shape[axis], product_of(std::span(shape).subspan(first, axis - first)), divider);
        result.axes[axis] = std::move(parts.remainder);
        index = std::move(parts.quotient);
      }
    }
    result.axes[first] = std::move(index);
    first = last + 1;
  }
  return result;
}

Position through_view(const Node& node, const Sizes& input_shape, const Position& position,
                      const Divider& divider) {
  if (node.op == Op::Reshape) {
    return position;
  }
  Position source{input_shape, std::vector<Affine>(input_shape.size())};
  if (node.op == Op::Broadcast && product_of(input_shape) == 1) {
    return source;
  }
  const Position own = reshaped(position, node.shape, divider);
  if (node.op == Op::Reindex) {
    for (std::size_t axis = 0; axis < input_shape.size(); ++axis) {
      source.axes[axis].constant = node.sizes[axis];
      for (std::size_t other = 0; other < own.axes.size(); ++other) {
        source.axes[axis].add(own.axes[other], node.numbers[axis * own.axes.size() + other]);
      }
    }
    return source;
  }
  for (std::size_t axis = 0; axis < own.axes.size(); ++axis) {
    if (node.op == Op::Permute) {
      source.axes[node.numbers[axis]] = own.axes[axis];
    } else if (node.op == Op::Slice) {
      source.axes[axis].constant = node.sizes[axis];
      source.axes[axis].add(own.axes[axis], node.numbers[axis]);
    } else if (input_shape[axis] == node.shape[axis]) {
      source.axes[axis] = own.axes[axis];
    }
  }
  return source;
}

}  // namespace tape::compiler
