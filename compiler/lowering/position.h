// Positions in tensors as affine functions of a kernel's axes and registers. While a position stays
// affine in the axes, a chain of views costs nothing: it becomes the strides of one load.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// Something that ranges over [0, extent): an axis of the space, or an integer value in the kernel.
struct Coordinate {
  bool is_register = false;
  std::uint32_t number = 0;
  Size extent;

  auto operator<=>(const Coordinate&) const = default;
};

struct Affine {
  Size constant;
  /// No coefficient is 0.
  std::map<Coordinate, Size> terms = {};

  static Affine of(const Coordinate& coordinate) {
    return coordinate.extent == 1 ? Affine{0} : Affine{0, {{coordinate, 1}}};
  }
  void add(const Affine& other, const Size& factor);
  std::strong_ordering operator<=>(const Affine&) const = default;
};

/// An element of any tensor that has as many elements as `shape`, in row-major order.
struct Position {
  Sizes shape;
  std::vector<Affine> axes;

  Affine flat() const;
};

/// Cutting axis `axis` of the space into [extent / inner, inner] would keep a position affine.
struct AxisSplit {
  std::uint32_t axis;
  Size inner;
};

struct Division {
  Affine quotient;
  Affine remainder;
};

/// Divides an index in [0, quotient_extent * divisor) that has no affine quotient. `split` is a way to
/// avoid that, if there is one.
using Divider = std::function<Division(const Affine& index, const Size& divisor, const Size& quotient_extent,
                                       const std::optional<AxisSplit>& split)>;

/// The same element, with one index for each axis of `shape`.
Position reshaped(const Position& position, const Sizes& shape, const Divider& divider);

/// The element of its input that the view `node` shows at `position`.
Position through_view(const Node& node, const Sizes& input_shape, const Position& position,
                      const Divider& divider);

}  // namespace tape::compiler
