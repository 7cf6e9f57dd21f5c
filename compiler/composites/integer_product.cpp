#include "ops/definitions/composites/layers/integer_product.h"

#include "compiler/composites/rules.h"

namespace tape::compiler {
namespace {

/// f64 holds every sum exactly, and each back end that has it has a fast product for it.
Values decompose_integer_product(const Node& /*node*/, const Values& inputs) {
  const auto centred = [&](std::size_t which) {
    return cast(inputs[which], DType::F64) - cast(inputs[which + 2], DType::F64);
  };
  return {cast(cast(map(Opcode::Round, {matmul(centred(0), centred(1))}), DType::I64), DType::I32)};
}

/// Takes operands as `@` does, and zero points that broadcast to their rows and columns.
Values build_integer_product(std::string_view name, Values inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 4);
  const Sizes shape = matmul(cast(inputs[0], DType::F32), cast(inputs[1], DType::F32)).shape();
  inputs[0] = inputs[0].rank() == 1 ? unsqueeze(inputs[0], 0) : inputs[0];
  inputs[1] = inputs[1].rank() == 1 ? unsqueeze(inputs[1], 1) : inputs[1];
  const Sizes whole = matmul(cast(inputs[0], DType::F32), cast(inputs[1], DType::F32)).shape();
  const Sizes batch(whole.begin(), whole.end() - 2);
  const Size& rows = whole.end()[-2];
  const Size depth = inputs[0].shape().back();
  // Matrices that share one right operand are rows of one product.
  const bool is_shared = inputs[1].rank() == 2 && inputs[3].rank() <= 2;
  const Size matrices = is_shared ? 1 : product_of(batch);
  const auto as_matrices = [&](Value value, bool is_left, const Size& height, const Size& width) {
    Sizes full = is_left || !is_shared ? batch : Sizes();
    full.insert(full.end(), {height, width});
    return reshape(broadcast_to(value, full),
                   {matrices, is_left && is_shared ? product_of(batch) * height : height, width});
  };
  const Values operands = {
      as_matrices(inputs[0], true, rows, depth), as_matrices(inputs[1], false, depth, whole.back()),
      as_matrices(inputs[2], true, rows, 1), as_matrices(inputs[3], false, 1, whole.back())};
  return {reshape(composite(name, operands, attributes)[0], shape)};
}

}  // namespace

std::vector<CompositeRules> integer_product_rules() {
  return {{.name = kIntegerProduct, .decompose = decompose_integer_product, .build = build_integer_product}};
}

}  // namespace tape::compiler
