#include "ops/definitions/composites/layers/integer_product.h"

namespace tape {
namespace {

OpResults integer_product_results(const TensorTypes& inputs, const Attributes& /*attributes*/) {
  check_input_count(inputs.size(), 4);
  const auto is_matrices = [](const TensorType& each) {
    return (each.type == DType::I8 || each.type == DType::U8) && each.shape.size() == 3;
  };
  const Sizes& left = inputs[0].shape;
  const Sizes& right = inputs[1].shape;
  if (!is_matrices(inputs[0]) || !is_matrices(inputs[1]) || left[0] != right[0] || left[2] != right[1] ||
      inputs[2] != TensorType{inputs[0].type, {left[0], left[1], 1}} ||
      inputs[3] != TensorType{inputs[1].type, {left[0], 1, right[2]}}) {
    fail(ErrorCode::BadInput, "it needs matrices of i8 or u8, with zero points of their own types, not {}",
         to_string(inputs));
  }
  return {{{DType::I32, {left[0], left[1], right[2]}}}};
}

double integer_product_flops(const Composite& composite, const SymbolValues& symbols) {
  return 2 * static_cast<double>(product_of(composite.inputs[0].shape).evaluate(symbols)) *
         static_cast<double>(composite.inputs[1].shape[2].evaluate(symbols));
}

}  // namespace

std::vector<OpDefinition> integer_product_definitions() {
  return {{.name = kIntegerProduct,
           .attributes = {},
           .results = integer_product_results,
           .layout = InputLayout::Strided,
           .flops = integer_product_flops}};
}

}  // namespace tape
