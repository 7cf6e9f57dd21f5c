#include "ops/cuda/libraries/library_epilogue.h"

#include <algorithm>

namespace tape::cuda {
namespace {

bool covers(const View& view, const Sizes& shape) { return view.shape == shape && is_dense(view); }

/// Gathers the loads that `value` is the sum of. False if it is anything else.
bool collect_addends(const Kernel& kernel, ValueId value, std::vector<View>& addends, int depth = 0) {
  const Instruction& instruction = kernel.code[value];
  if (instruction.opcode == Opcode::Load && instruction.arguments.empty()) {
    addends.push_back(kernel.operands[instruction.immediate]);
    return true;
  }
  return instruction.opcode == Opcode::Add && depth < 2 &&
         collect_addends(kernel, instruction.arguments[0], addends, depth + 1) &&
         collect_addends(kernel, instruction.arguments[1], addends, depth + 1);
}

}  // namespace

std::optional<LibraryEpilogue> match_epilogue(const Matmul& matmul, const Block& block) {
  if (!matmul.epilogue) {
    return std::nullopt;
  }
  const Kernel& kernel = *matmul.epilogue;
  const View& product = matmul.product;
  if (kernel.outer.empty() || !kernel.inner.empty() || kernel.code.empty() || !is_dense(product) ||
      product_of(kernel.outer) != product_of(product.shape) || kernel.code.back().opcode != Opcode::Store) {
    return std::nullopt;
  }
  const Instruction& store = kernel.code.back();
  LibraryEpilogue epilogue{kernel.operands[store.immediate]};
  ValueId sum = store.arguments[0];
  if (kernel.code[sum].opcode == Opcode::Relu) {
    epilogue.relu = true;
    sum = kernel.code[sum].arguments[0];
  }
  // A library cannot skip a store to state after a fault. The count shows that the kernel does nothing else.
  std::vector<View> addends;
  const Buffer& result = block.buffers[epilogue.result.buffer];
  if (result.storage == BufferClass::State || result.type != block.buffers[product.buffer].type ||
      !covers(epilogue.result, kernel.outer) || !collect_addends(kernel, sum, addends) ||
      kernel.code.size() != 2 * addends.size() + (epilogue.relu ? 1 : 0)) {
    return std::nullopt;
  }
  Sizes one_row(kernel.outer.size(), 1);
  one_row.back() = product.shape[2];
  int products = 0;
  for (const View& addend : addends) {
    if (addend.buffer == product.buffer) {
      products += covers(addend, kernel.outer) && addend.offset == product.offset ? 1 : 2;
    } else if (!epilogue.bias && covers(addend, one_row)) {
      epilogue.bias = addend;
    } else if (!epilogue.residual && covers(addend, kernel.outer)) {
      epilogue.residual = addend;
    } else {
      return std::nullopt;
    }
  }
  const bool overwrites_input =
      epilogue.result.buffer == matmul.left.buffer || epilogue.result.buffer == matmul.right.buffer;
  return products == 1 && !overwrites_input ? std::optional(epilogue) : std::nullopt;
}

}  // namespace tape::cuda
