// The safetensors format. Decoded tensors share the file's bytes.
#pragma once

#include "base/file.h"

namespace tape {

/// Ends a message about weights that PyTorch has pickled.
inline constexpr std::string_view kPickleCure =
    "convert a state dict to safetensors with: python -c \"import torch, safetensors.torch as s; "
    "s.save_file(torch.load('FILE', 'cpu'), 'model.safetensors')\"";

using Metadata = std::map<std::string, std::string>;

/// In the metadata of a checkpoint, and of a tape that is compiled with one: the columns and classes of its
/// table.
inline constexpr const char* kTableKey = "tape.table";

struct TensorArchive {
  NamedTensors tensors;
  Metadata metadata = {};
};

bool looks_like_safetensors(std::span<const std::byte> file);
TensorArchive decode_safetensors(const SharedBytes& file);
void encode_safetensors(const TensorArchive& archive, const ByteSink& sink);

/// Reads a safetensors file, the index of a sharded model, or a folder that holds one of those.
TensorArchive read_safetensors(const std::string& path);

}  // namespace tape
