// GGUF, the file format of llama.cpp: its metadata, and where each tensor lies.
#pragma once

#include <nlohmann/json.hpp>

#include "base/host_tensor.h"

namespace tape {

struct GgufTensor {
  /// ggml's number for it.
  std::uint32_t type = 0;
  /// With the contiguous axis last.
  Shape shape;
  /// From its first byte to the next tensor, or to the end of the file.
  SharedBytes data;
};

struct Gguf {
  /// An array of text, or a long one, is null. They are the tokenizer's.
  nlohmann::json metadata = nlohmann::json::object();
  std::map<std::string, GgufTensor> tensors = {};
};

/// The version's third byte tells it from text that starts with the same letters.
inline bool looks_like_gguf(std::span<const std::byte> file) {
  return SharedBytes{nullptr, file}.text().starts_with("GGUF") &&
         (file.size() < 7 || file[6] == std::byte{0});
}

Gguf parse_gguf(const SharedBytes& file);

/// If the file is one part of a split model, the other parts are read too.
Gguf read_gguf(const std::string& path);

}  // namespace tape
