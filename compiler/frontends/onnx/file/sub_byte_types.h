// Integers of 2 and 4 bits are held one to a byte, as i8 or u8. A few ops must still know which they were.
#pragma once

#include "compiler/frontends/onnx/file/model.h"

namespace tape::onnx {

/// Of one of TensorProto's codes: 2 or 4, or else 0.
int sub_byte_bits(std::int64_t code);

/// `packed` has the low bits first.
HostTensor unpacked(std::int64_t code, const Shape& shape, std::span<const std::byte> packed);

/// The codes of the values that have such types, by name.
using SubByteValues = std::map<std::string, std::int64_t>;

void note_type(const std::string& name, std::int64_t code, SubByteValues& values);

/// Gives the node as attributes what it would have taken from the types of its inputs, and notes its output
/// if that has such a type. `own_code` is that of its tensor attribute, if it has one.
void follow_sub_byte_types(Node& node, std::int64_t own_code, SubByteValues& values);

}  // namespace tape::onnx
