// The safetensors format. Decoded tensors share the file's bytes.
#pragma once

#include "base/file.h"

namespace tape {

using Metadata = std::map<std::string, std::string>;

struct TensorArchive {
  NamedTensors tensors;
  Metadata metadata = {};
  /// Whether it came from rows and columns, which say nothing of any further axes.
  bool is_table = false;
};

bool looks_like_safetensors(std::span<const std::byte> file);
TensorArchive decode_safetensors(const SharedBytes& file);
void encode_safetensors(const TensorArchive& archive, const ByteSink& sink);

/// Reads a safetensors file, the index of a sharded model, or a folder that holds one of those.
TensorArchive read_safetensors(const std::string& path);

/// The text of the config.json in a model folder, or nothing if `path` is not a folder that has one.
std::string model_config(const std::string& path);

}  // namespace tape
