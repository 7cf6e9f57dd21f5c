// The files in which a model keeps its large tensors. They are mapped, and never copied.
#pragma once

#include <filesystem>

#include "base/host_tensor.h"

namespace tape::onnx {

/// Reads only regular files that, once links are followed, lie under the model's folder. If the model is
/// itself a link, as in a download cache, the folder that it really lies in counts too.
class ExternalData {
 public:
  explicit ExternalData(std::string model_path) : model_path_(std::move(model_path)) {}

  /// `entries` are a tensor's location, offset and length.
  SharedBytes read(const std::map<std::string, std::string>& entries, Bytes size);

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::string model_path_;
  std::map<std::string, SharedBytes> files_;
};

}  // namespace tape::onnx
