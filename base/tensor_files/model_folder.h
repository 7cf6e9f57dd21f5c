// What the folder of a published model says about it, as transformers and sentence-transformers read it.
#pragma once

#include "base/tensor_files/safetensors.h"

namespace tape {

/// The files of an adapter that PEFT saved. model_config() gives the second under the key.
inline constexpr const char* kAdapterFile = "adapter_model.safetensors";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterConfigKey = "peft_config";

/// Whether `path` is a regular file in the GGUF format.
bool is_gguf_file(const std::string& path);

/// What read_safetensors() reads, or a GGUF file. Each quantised weight becomes one packed matrix.
TensorArchive read_weights(const std::string& path);

/// A JSON object: the keys of config.json, if `path` is a folder or a GGUF file, and over them
///   eos_token_id         from generation_config.json
///   tie_word_embeddings  false, if `tensors` has a head that is not its embedding
///   pooling_mode         from the Pooling entry of modules.json, as a list
///   normalize            whether modules.json has a Normalize entry
///   other_modules        the kinds of its other entries, such as Dense
/// It is empty if there is none of these. A folder with an adapter beside its weights is refused.
std::string model_config(const std::string& path, const NamedTensors& tensors = {});

}  // namespace tape
