#include "ops/codegen/vector_product.h"

#include <algorithm>

#include "ops/codegen/kernel_analysis.h"

namespace tape {
namespace {

/// Past this size the launch no longer counts, and a library streams the matrix faster.
constexpr Bytes kLargestMatrix = 48 << 20;
/// Each load of the product is worked out afresh. A rotation has two.
constexpr std::ptrdiff_t kMostProductLoads = 2;

/// An epilogue that leaves the product as it is.
Kernel plain_store(const View& product, DType type) {
  Kernel kernel{{product.shape[2]}, {}, {{product.buffer, product.offset, {product.shape[2]}, {1}}}, {}, {}};
  kernel.add({Opcode::Store, type, {kernel.add({Opcode::Load, type})}});
  return kernel;
}

bool can_take_in(const Kernel& epilogue, const Matmul& matmul) {
  const auto loads_product = [&](const Instruction& each) {
    return each.opcode == Opcode::Load && epilogue.operands[each.immediate].buffer == matmul.product.buffer;
  };
  const auto has_subscripts = [&](const Instruction& each) {
    return loads_product(each) && !each.arguments.empty();
  };
  const auto is_written = [&](const View* view) { return accesses(epilogue, Opcode::Store, view->buffer); };
  return epilogue.inner.empty() && epilogue.rank() < kMaxKernelAxes &&
         product_of(epilogue.outer) == matmul.product.shape[2] &&
         std::ranges::count_if(epilogue.code, loads_product) <= kMostProductLoads &&
         std::ranges::none_of(epilogue.code, has_subscripts) &&
         std::ranges::none_of(std::array{&matmul.left, &matmul.right, &matmul.product}, is_written);
}

/// Appends the sum that gives the elements of the product that `elements` shows.
ValueId add_dot(Kernel& kernel, const Matmul& matmul, const View& elements, DType type) {
  const Size& length = matmul.left.shape[2];
  const Size& column_stride = matmul.right.strides[2];
  View vector{matmul.left.buffer, matmul.left.offset, Sizes(elements.shape.size(), 1),
              Sizes(elements.shape.size(), 0)};
  View matrix{matmul.right.buffer, matmul.right.offset + elements.offset * column_stride, elements.shape, {}};
  for (const Size& stride : elements.strides) {
    matrix.strides.push_back(stride * column_stride);
  }
  const DType wide = compute_type(type);
  const auto load = [&](View view, const Size& stride) {
    view.shape.push_back(length);
    view.strides.push_back(stride);
    return kernel.add({Opcode::Cast, wide, {kernel.add({Opcode::Load, type, {}, kernel.number_of(view)})}});
  };
  const ValueId term =
      kernel.add({Opcode::Multiply,
                  wide,
                  {load(vector, matmul.left.strides[2]), load(matrix, matmul.right.strides[1])}});
  return kernel.add({Opcode::Cast, type, {kernel.add({Opcode::ReduceSum, wide, {term}})}});
}

}  // namespace

std::optional<Kernel> vector_product(const Matmul& matmul, const Block& block) {
  const View& product = matmul.product;
  const DType type = block.buffers[product.buffer].type;
  const Size& length = matmul.left.shape[2];
  // A view of the product's buffer then counts its columns.
  const bool is_whole_row = product.shape[0] == 1 && product.shape[1] == 1 && product.offset == 0 &&
                            product.strides[2] == 1 &&
                            product_of(block.buffers[product.buffer].shape) == product.shape[2];
  // A library is faster at a matrix that lies the other way, where a sum spans many cache lines.
  if (!is_whole_row || matmul.right.strides[1] != 1 || !is_float(type) ||
      length.evaluate(block.symbols) < 2 ||
      bytes_of(type, evaluate(matmul.right.shape, block.symbols)) > kLargestMatrix ||
      (matmul.epilogue && !can_take_in(*matmul.epilogue, matmul))) {
    return std::nullopt;
  }
  const Kernel epilogue = matmul.epilogue.value_or(plain_store(product, type));
  Kernel kernel{epilogue.outer, {length}, {}, epilogue.sizes, {}};
  std::vector<ValueId> renumbered;
  for (Instruction each : epilogue.code) {
    std::ranges::for_each(each.arguments, [&](ValueId& argument) { argument = renumbered[argument]; });
    if (each.opcode == Opcode::Load || each.opcode == Opcode::Store) {
      View view = epilogue.operands[each.immediate];
      if (each.opcode == Opcode::Load && view.buffer == product.buffer) {
        renumbered.push_back(add_dot(kernel, matmul, view, type));
        continue;
      }
      view.shape.insert(view.shape.begin() + std::ssize(epilogue.outer), 1);
      view.strides.insert(view.strides.begin() + std::ssize(epilogue.outer), 0);
      each.immediate = kernel.number_of(view);
    }
    renumbered.push_back(kernel.add(std::move(each)));
  }
  return kernel;
}

}  // namespace tape
