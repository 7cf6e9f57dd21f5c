#include "compiler/frontends/onnx/file/model.h"

#include <array>

namespace tape::onnx {
namespace {

/// In the order of TensorProto's codes, by Tape's name where it has one.
constexpr std::array<std::string_view, 27> kTypeNames = {"undefined",
                                                         "f32",
                                                         "u8",
                                                         "i8",
                                                         "u16",
                                                         "i16",
                                                         "i32",
                                                         "i64",
                                                         "string",
                                                         "bool",
                                                         "f16",
                                                         "f64",
                                                         "u32",
                                                         "u64",
                                                         "complex64",
                                                         "complex128",
                                                         "bf16",
                                                         "f8e4m3",
                                                         "float8e4m3fnuz",
                                                         "f8e5m2",
                                                         "float8e5m2fnuz",
                                                         "uint4",
                                                         "int4",
                                                         "float4e2m1",
                                                         "float8e8m0",
                                                         "uint2",
                                                         "int2"};

}  // namespace

std::optional<DType> type_with_code(std::int64_t code) {
  const std::string name = name_of_type(code);
  return dtype_named(name.starts_with("int") ? "i8" : name.starts_with("uint") ? "u8" : name);
}

std::string name_of_type(std::int64_t code) {
  return code >= 0 && code < std::ssize(kTypeNames) ? std::string(kTypeNames.at(code))
                                                    : fmt::format("numbered {}", code);
}

}  // namespace tape::onnx
