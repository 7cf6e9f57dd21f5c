#include "ops/codegen/fallbacks.h"

namespace tape {

Commands parts_of(const Command& command) {
  const auto* matmul = std::get_if<Matmul>(&command.operation);
  if (matmul == nullptr) {
    return {command};
  }
  Commands parts;
  if (matmul->prologue) {
    parts.push_back(Command::of(*matmul->prologue, command.location));
  }
  parts.push_back(Command::of(Matmul{matmul->left, matmul->right, matmul->product}, command.location));
  if (matmul->epilogue) {
    parts.push_back(Command::of(*matmul->epilogue, command.location));
  }
  return parts;
}

Kernel product_as_kernel(const Matmul& matmul, DType type) {
  const auto with_still_axis = [](View view, int axis) {
    view.shape.insert(view.shape.begin() + axis, 1);
    view.strides.insert(view.strides.begin() + axis, 0);
    return view;
  };
  View right = matmul.right;
  std::swap(right.shape[1], right.shape[2]);
  std::swap(right.strides[1], right.strides[2]);
  Kernel kernel;
  kernel.outer = matmul.product.shape;
  kernel.inner = {matmul.left.shape[2]};
  kernel.operands = {with_still_axis(matmul.left, 2), with_still_axis(right, 1),
                     with_still_axis(matmul.product, 3)};
  kernel.code = {{Opcode::Load, type, {}, 0},
                 {Opcode::Load, type, {}, 1},
                 {Opcode::Multiply, type, {0, 1}},
                 {Opcode::ReduceSum, type, {2}},
                 {Opcode::Store, type, {3}, 2}};
  return kernel;
}

}  // namespace tape
