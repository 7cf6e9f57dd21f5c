// Stands in for reader.cpp in a build that has no protobuf.
#include "compiler/frontends/onnx/file/model.h"

namespace tape::onnx {
namespace {

[[noreturn]] void fail_without_reader() {
  fail(ErrorCode::BadInput,
       "this build cannot read ONNX, as it lacked protobuf or onnx.proto; run tools/build");
}

}  // namespace

Model decode_model(const SharedBytes& /*file*/, const std::string& /*path*/) { fail_without_reader(); }

std::pair<std::string, HostTensor> decode_tensor(const SharedBytes& /*file*/, const std::string& /*path*/) {
  fail_without_reader();
}

}  // namespace tape::onnx
