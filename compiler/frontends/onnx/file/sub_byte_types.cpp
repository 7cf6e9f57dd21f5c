#include "compiler/frontends/onnx/file/sub_byte_types.h"

#include <algorithm>
#include <array>

namespace tape::onnx {
namespace {

/// The ops whose first output has the type of their first input, among those that take such types.
constexpr std::array<std::string_view, 11> kMovingOps = {"Concat",   "Expand",    "Flatten",  "Gather",
                                                         "Identity", "Pad",       "Reshape",  "Slice",
                                                         "Squeeze",  "Transpose", "Unsqueeze"};

}  // namespace

int sub_byte_bits(std::int64_t code) {
  const std::string name = name_of_type(code);
  return name.ends_with("int4") ? 4 : name.ends_with("int2") ? 2 : 0;
}

HostTensor unpacked(std::int64_t code, const Shape& shape, std::span<const std::byte> packed) {
  const int bits = sub_byte_bits(code);
  const std::int64_t each = 8 / bits;
  if (const std::int64_t needed = (count_of(shape) + each - 1) / each; std::ssize(packed) != needed) {
    fail(ErrorCode::BadInput, "{}{} needs {} bytes, but there are {}", name_of_type(code), to_string(shape),
         needed, packed.size());
  }
  HostTensor tensor(*type_with_code(code), shape);
  const int sign = tensor.type() == DType::I8 ? 1 << (bits - 1) : 0;
  for (std::int64_t index = 0; std::byte & element : tensor.mutable_bytes()) {
    const int field = std::to_integer<int>(packed[index / each] >> (index % each * bits)) % (1 << bits);
    element = static_cast<std::byte>((field ^ sign) - sign);
    ++index;
  }
  return tensor;
}

void note_type(const std::string& name, std::int64_t code, SubByteValues& values) {
  if (sub_byte_bits(code) != 0 && !name.empty()) {
    values[name] = code;
  } else {
    values.erase(name);
  }
}

void follow_sub_byte_types(Node& node, std::int64_t own_code, SubByteValues& values) {
  const auto code_of_input = [&](std::size_t index) {
    const auto found = index < node.inputs.size() ? values.find(node.inputs[index]) : values.end();
    return found == values.end() ? 0 : found->second;
  };
  if (node.op == "CastLike" && code_of_input(1) != 0) {
    node.attributes["to"] = code_of_input(1);
    node.op = "Cast";
    node.inputs.resize(1);
  } else if ((node.op == "QuantizeLinear" || node.op == "com.microsoft::QuantizeLinear") &&
             code_of_input(2) != 0) {
    node.attributes["output_dtype"] = code_of_input(2);
  } else if (node.op == "com.microsoft::GatherBlockQuantized" && code_of_input(0) != 0) {
    node.attributes["unpacked"] = std::int64_t{1};
  }
  std::int64_t code = std::ranges::count(kMovingOps, node.op) > 0 ? code_of_input(0) : own_code;
  for (const char* name : {"to", "output_dtype"}) {
    const auto found = node.attributes.find(name);
    const auto* given = found == node.attributes.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
    code = given != nullptr ? *given : code;
  }
  for (const std::string& output : node.outputs) {
    note_type(output, code, values);
  }
}

}  // namespace tape::onnx
