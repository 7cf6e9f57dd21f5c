// A GGUF file as the folder of transformers that it was converted from, so that one source takes both. This
// knows llama.cpp's architectures llama, qwen2, qwen3, phi3, gemma2 and gemma3. Any other keeps its own
// names.
#pragma once

#include "base/quantised/gguf_file.h"

namespace tape {

NamedTensors gguf_weights(const Gguf& gguf);

/// With the keys of config.json.
nlohmann::json gguf_config(const Gguf& gguf);

}  // namespace tape
