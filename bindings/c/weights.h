// Weights as both C libraries read them.
#pragma once

#include "base/tensor_files/model_folder.h"
#include "base/tensor_files/safetensors.h"
#include "bindings/c/boundary.h"
#include "ops/weights.h"

namespace tape::api {

/// A safetensors file, a GGUF file or a model folder, which is not empty; or nothing for null.
inline TensorArchive archive_from(const char* path) {
  TensorArchive archive = path == nullptr ? TensorArchive() : read_weights(path);
  if (path != nullptr && archive.tensors.empty()) {
    fail(ErrorCode::BadInput, "{} holds no tensors", path);
  }
  return archive;
}

/// `options` has the fields weights, partial, report and report_context.
template <typename Options>
WeightMatching matching_from(const Options& options, const NamedTensors& weights) {
  return {model_config(options.weights == nullptr ? "" : options.weights, weights), options.partial != 0,
          [report = options.report, context = options.report_context](const std::string& line) {
            if (report != nullptr) {
              call_back(report, context, line.c_str());
            }
          }};
}

}  // namespace tape::api
