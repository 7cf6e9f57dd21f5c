// A view with its sizes evaluated.
#pragma once

#include "ops/cpu/routine.h"

namespace tape::cpu {

struct StridedOperand {
  DenseOperand start;
  DType type;
  Bytes width;
  Shape shape;
  Shape strides;
  TileMath::Move load;

  StridedOperand(const Request& request, const View& view)
      : start(request.dense(view)),
        type(request.type_of(view)),
        width(bytes_of(type)),
        shape(request.shape_of(view)),
        strides(evaluate(view.strides, request.block.symbols)),
        load(request.math.load(type)) {}

  /// Counts elements from the view's start. Axes that are left out are at 0.
  template <typename... Positions>
  Index offset(Positions... positions) const {
    Index sum = 0;
    const Index* stride = strides.data();
    ((sum += positions * *stride++), ...);
    return sum;
  }

  template <typename... Positions>
  std::byte* at(const RunContext& context, Positions... positions) const {
    return start.in<std::byte>(context) + offset(positions...) * width;
  }
};

}  // namespace tape::cpu
