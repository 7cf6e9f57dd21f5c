#include <algorithm>

#include "ops/codegen/kernel_analysis.h"
#include "ops/definitions/signatures.h"
#include "vm/validation/validator.h"

namespace tape {
namespace {

/// Each pass may repeat the work of all earlier ones.
constexpr std::size_t kMaxPasses = 32;

void must(bool holds, const char* rule) {
  if (!holds) {
    throw Error(ErrorCode::BadTape, rule);
  }
}

void check_operand(const Kernel& kernel, const View& operand) {
  must(operand.shape.size() >= kernel.rank(), "an operand has fewer axes than the kernel");
  for (std::size_t axis = 0; axis < kernel.rank(); ++axis) {
    if (operand.shape[axis] != 1 && operand.shape[axis] != kernel.extent(axis)) {
      fail(ErrorCode::BadTape, "axis {} of an operand has size {}, and the kernel's has {}", axis,
           to_string(operand.shape[axis]), to_string(kernel.extent(axis)));
    }
  }
}

void check_access(const Kernel& kernel, const Instruction& instruction, std::span<const DType> arguments,
                  const Tape& tape) {
  must(instruction.immediate < kernel.operands.size(), "there is no such operand");
  const View& operand = kernel.operands[instruction.immediate];
  const std::size_t values = instruction.opcode == Opcode::Store ? 1 : 0;
  must(arguments.size() == values + operand.shape.size() - kernel.rank(),
       "it needs one subscript for each axis that the operand has beyond the kernel's");
  must(instruction.type == tape.buffers[operand.buffer].type &&
           (values == 0 || arguments[0] == instruction.type),
       "its type, and that of a stored value, must be the buffer's");
  must(std::ranges::all_of(arguments.subspan(values), is_integer), "subscripts must be integers");
}

void check_instruction(const Kernel& kernel, ValueId value, const Tape& tape) {
  const Instruction& instruction = kernel.code[value];
  const DType type = instruction.type;
  std::vector<DType> arguments;
  for (const ValueId argument : instruction.arguments) {
    must(argument < value && kernel.code[argument].opcode != Opcode::Store,
         "its arguments must be earlier values");
    arguments.push_back(kernel.code[argument].type);
  }
  if (instruction.opcode == Opcode::Load || instruction.opcode == Opcode::Store) {
    check_access(kernel, instruction, arguments, tape);
    return;
  }
  must(arguments.size() == info_of(instruction.opcode).arguments, "it has the wrong number of arguments");
  switch (instruction.opcode) {
    case Opcode::Constant:
      must(is_float(type) || Scalar{type, instruction.immediate}.cast(type).bits == instruction.immediate,
           "the value does not fit the type");
      break;
    case Opcode::Size:
    case Opcode::Index:
      must(instruction.immediate < (instruction.opcode == Opcode::Size ? kernel.sizes.size() : kernel.rank()),
           "there is no such size or axis");
      must(type == DType::I32 || type == DType::I64, "its type must be i32 or i64");
      break;
    case Opcode::Check:
      must(instruction.immediate < tape.locations.size(), "there is no such location");
      must(type == DType::I64 && arguments[0] == type && arguments[1] == type, "its types must be i64");
      break;
    case Opcode::Cast: break;
    case Opcode::Bitcast:
      must(is_float(type) ? arguments[0] == bits_type(type)
                          : is_float(arguments[0]) && type == bits_type(arguments[0]),
           "it converts between a float and the unsigned integer of its size");
      break;
    default: must(result_type(instruction.opcode, arguments) == type, "its type is not that of its result");
  }
}

void check_store(const Kernel& kernel, ValueId store, const KernelAnalysis& analysis) {
  const View& operand = kernel.operands[kernel.code[store].immediate];
  for (std::size_t axis = 0; axis < (analysis.is_element(store) ? kernel.rank() : kernel.outer.size());
       ++axis) {
    must(operand.shape[axis] == kernel.extent(axis), "a store does not move along an axis that it must");
  }
  for (ValueId other = 0; other < kernel.code.size(); ++other) {
    const Instruction& instruction = kernel.code[other];
    if (instruction.opcode == Opcode::Load &&
        kernel.operands[instruction.immediate].buffer == operand.buffer) {
      must(kernel.operands[instruction.immediate] == operand,
           "a buffer is loaded and stored through different views");
    }
  }
}

}  // namespace

void validate_kernel(const Kernel& kernel, const Tape& tape) {
  if (kernel.rank() > kMaxKernelAxes || kernel.operands.size() > kMaxKernelOperands ||
      kernel.code.size() > kMaxKernelInstructions) {
    fail(ErrorCode::BadTape, "a kernel has at most {} axes, {} operands and {} instructions", kMaxKernelAxes,
         kMaxKernelOperands, kMaxKernelInstructions);
  }
  for (const View& operand : kernel.operands) {
    check_operand(kernel, operand);
  }
  for (ValueId value = 0; value < kernel.code.size(); ++value) {
    try {
      check_instruction(kernel, value, tape);
    } catch (const Error& error) {
      fail(ErrorCode::BadTape, "instruction {} ({}): {}", value, name_of(kernel.code[value].opcode),
           error.what());
    }
  }
  const KernelAnalysis analysis(kernel);
  must(kernel.inner.empty() == (analysis.passes.size() == 1),
       "a kernel has inner axes exactly when it has a reduction");
  must(analysis.passes.size() <= kMaxPasses, "too many reductions follow from one another");
  for (ValueId value = 0; value < kernel.code.size(); ++value) {
    if (kernel.code[value].opcode == Opcode::Store) {
      check_store(kernel, value, analysis);
    }
  }
}

}  // namespace tape
